// Command cloud-controller-manager is Mooring's controller.
package main

import (
	"os"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"

	"github.com/mooring-nlb/mooring/internal/manager"
	_ "github.com/mooring-nlb/mooring/pkg/providers/aws"
	_ "github.com/mooring-nlb/mooring/pkg/providers/haproxy"
	_ "github.com/mooring-nlb/mooring/pkg/providers/ionos"
)

func main() {
	os.Exit(cli.Run(manager.NewCommand()))
}
