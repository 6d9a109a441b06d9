package manager

import (
	"context"
	"maps"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	genericapp "k8s.io/controller-manager/app"
	genericcontroller "k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/pkg/controller"
)

// taggingController is cloud-provider-aws's. Naming it is no error.
const taggingController = "tagging-controller"

// launch is what a controller is started with.
type launch struct {
	*config.CompletedConfig
	cloud      *cloud
	clientName string
}

// gate prepares a controller's start, and says whether the stock one is to run.
type gate func(context.Context, launch) (runStock, started bool, err error)

func constructors() map[string]app.ControllerInitFuncConstructor {
	all := maps.Clone(app.DefaultInitFuncConstructors)
	// The same client name as the stock service controller's keeps the same
	// ServiceAccount under --use-service-account-credentials.
	all[controller.Name] = app.ControllerInitFuncConstructor{InitContext: all[names.ServiceLBController].InitContext}
	for name, gate := range map[string]gate{
		controller.Name:                    startMooring,
		names.ServiceLBController:          startServices,
		names.CloudNodeController:          startNodes,
		names.CloudNodeLifecycleController: startNodes,
		names.NodeRouteController:          skipRoutes,
		taggingController:                  func(context.Context, launch) (bool, bool, error) { return false, false, nil },
	} {
		all[name] = gated(all[name], gate)
	}
	return all
}

func aliases() map[string]string {
	all := names.CCMControllerAliases()
	all["tagging"] = taggingController
	return all
}

func gated(stock app.ControllerInitFuncConstructor, gate gate) app.ControllerInitFuncConstructor {
	construct := func(initContext app.ControllerInitContext, completed *config.CompletedConfig, opened cloudprovider.Interface) app.InitFunc {
		return func(ctx context.Context, shared genericapp.ControllerContext) (genericcontroller.Interface, bool, error) {
			runStock, started, err := gate(ctx, launch{completed, opened.(*cloud), initContext.ClientName})
			if err != nil || !runStock {
				return nil, started, err
			}
			return stock.Constructor(initContext, completed, opened)(ctx, shared)
		}
	}
	return app.ControllerInitFuncConstructor{InitContext: stock.InitContext, Constructor: construct}
}

func enabled(completed *config.CompletedConfig, name string) bool {
	return genericapp.IsControllerEnabled(name, app.ControllersDisabledByDefault, completed.ComponentConfig.Generic.Controllers)
}

// runsBesideAnother reports whether all the work of a cloud-controller-manager is
// left to another, whose lease we must then not compete for.
func runsBesideAnother(completed *config.CompletedConfig) bool {
	return !enabled(completed, names.ServiceLBController) &&
		!enabled(completed, names.CloudNodeController) && !enabled(completed, names.CloudNodeLifecycleController)
}

func startMooring(ctx context.Context, l launch) (runStock, started bool, err error) {
	_, err = l.run(ctx, controller.Options{ClassesOnly: !enabled(l.CompletedConfig, names.ServiceLBController)})
	return false, true, err
}

// startServices leaves class-less Services to Mooring's controller if that runs.
// The stock one visits every Service for each node event, and warns of every wait.
func startServices(ctx context.Context, l launch) (runStock, started bool, err error) {
	if enabled(l.CompletedConfig, controller.Name) {
		return false, true, nil
	}
	driven, err := l.run(ctx, controller.Options{Driven: true})
	if err != nil {
		return false, false, err
	}
	l.cloud.balancer = driven.LoadBalancer()
	return true, true, nil
}

func startNodes(ctx context.Context, l launch) (runStock, started bool, err error) {
	if l.cloud.Nodes == nil {
		klog.FromContext(ctx).Info("This provider does not manage nodes", "provider", l.cloud.provider.Name)
	}
	return l.cloud.Nodes != nil, false, nil
}

func skipRoutes(ctx context.Context, l launch) (runStock, started bool, err error) {
	klog.FromContext(ctx).Info("Mooring manages no routes; the cluster's network plugin must work without them",
		"clusterCIDR", l.ComponentConfig.KubeCloudShared.ClusterCIDR)
	return false, false, nil
}

func (l launch) run(ctx context.Context, options controller.Options) (*controller.Controller, error) {
	client, err := l.ClientBuilder.Client(l.clientName)
	if err != nil {
		return nil, err
	}
	options.Workers = int(l.ComponentConfig.ServiceController.ConcurrentServiceSyncs)
	options.AuditPeriod, options.TimeScale = l.cloud.settings.auditPeriod, l.cloud.settings.timeScale
	c, err := controller.New(client, l.SharedInformers, l.cloud.Balancers, l.cloud.provider.Capabilities, l.cloud.config, options)
	if err != nil {
		return nil, err
	}
	go c.Run(ctx)
	return c, nil
}
