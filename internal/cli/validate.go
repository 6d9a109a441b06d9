package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/mooring-nlb/mooring/internal/cli/manifest"
	"github.com/mooring-nlb/mooring/internal/controller/services"
	"github.com/mooring-nlb/mooring/internal/parse"
	"github.com/mooring-nlb/mooring/internal/words"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

func (a *app) validateCommand() *cobra.Command {
	var paths []string
	var strict bool
	command := &cobra.Command{
		Use:   "validate -f FILE|FOLDER|-",
		Short: "Check manifests, without a cluster or a cloud",
		Example: `  mooring validate -f deploy/
  helm template ./chart | mooring validate --mooring-config classes.yaml -f -`,
		// A shell expands -f *.yaml to one flag and more arguments.
		RunE: func(_ *cobra.Command, more []string) error { return a.validate(append(paths, more...), strict) },
	}
	addFilenameFlag(command, &paths)
	command.Flags().BoolVar(&strict, "strict", false, "Also fail on notes, such as that on a class which --mooring-config lacks")
	return command
}

func addFilenameFlag(command *cobra.Command, paths *[]string) {
	command.Flags().StringArrayVarP(paths, "filename", "f", nil, "A manifest, a folder of them, or - for standard input; may be repeated")
}

type validation struct {
	Valid bool `json:"valid"`
	// Checked counts the Services that Mooring would serve.
	Checked  int              `json:"checked"`
	Problems []locatedProblem `json:"problems"`

	// strict makes notes count.
	strict bool
}

func (v validation) wrong() (count int) {
	for _, problem := range v.Problems {
		if v.strict || isWrong(problem.Problem) {
			count++
		}
	}
	return count
}

type locatedProblem struct { //nolint:errname // named after what it embeds
	manifest.Position
	Service string `json:"service,omitempty"`
	*nlb.Problem
}

func (a *app) validate(paths []string, strict bool) error {
	if len(paths) == 0 {
		return errors.New("name the manifests with -f")
	}
	policy, err := a.loadPolicy()
	if err != nil {
		return err
	}
	result, claims, namespace := validation{Problems: []locatedProblem{}, strict: strict}, addressClaims{}, a.defaultNamespace()
	broken, err := manifest.Read(paths, a.In, func(service *manifest.Service) {
		service.Namespace = cmp.Or(service.Namespace, namespace)
		problems := service.Problems
		switch {
		case service.Unreadable:
		case service.OfGateway:
			result.Checked++
			problems = slices.Concat(problems, gatewayProblems(service.Service, policy.provider.Capabilities))
		case policy.config.Serves(service.Service):
			result.Checked++
			spec, found := policy.config.Parse(service.Service, policy.provider.Capabilities)
			problems = slices.Concat(problems, found, claims.add(service, spec))
		default:
			problems = slices.Concat(problems, unserved(service.Service))
		}
		result.Problems = append(result.Problems, locate(service, problems)...)
	})
	if err != nil {
		return err
	}
	result.Problems = append(result.Problems, syntaxProblems(broken)...)
	slices.SortStableFunc(result.Problems, func(a, b locatedProblem) int {
		return cmp.Or(strings.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	if result.Valid = result.wrong() == 0; !result.Valid {
		a.exit = exitFindings
	}
	return a.show(result)
}

func syntaxProblems(all []*manifest.SyntaxError) (problems []locatedProblem) {
	for _, broken := range all {
		problem := &nlb.Problem{Reason: nlb.ReasonInvalidValue, Severity: nlb.Refusal, Cause: broken.Cause}
		problems = append(problems, locatedProblem{Position: broken.Position, Problem: problem})
	}
	return problems
}

func locate(service *manifest.Service, problems nlb.Problems) []locatedProblem {
	located := make([]locatedProblem, len(problems))
	for i, problem := range problems {
		located[i] = locatedProblem{service.Position(problem.Key), services.Owner(service.Service).String(), problem}
	}
	return located
}

var portName = regexp.MustCompile(`(?i)^\s*[a-z0-9-]*[a-z][a-z0-9-]*\s*$`)

// gatewayProblems are those that hold whichever class, policy and port names the Gateway's implementation gives its Service.
func gatewayProblems(service *v1.Service, capabilities nlb.Capabilities) nlb.Problems {
	_, problems := new(parse.Config).Parse(service, capabilities)
	return slices.DeleteFunc(problems, func(p *nlb.Problem) bool {
		value, annotated := service.Annotations[p.Key]
		mayNameAPort := p.Reason == nlb.ReasonInvalidValue && strings.HasSuffix(p.Key, "healthcheck-port") && portName.MatchString(value)
		return !annotated || mayNameAPort || p.Reason != nlb.ReasonUnknownKey && (p.Severity != nlb.Refusal || p.Reason == nlb.ReasonConflict)
	})
}

// unserved explains why Mooring passes over a Service that seems meant for a load balancer.
func unserved(service *v1.Service) (problems nlb.Problems) {
	const remedy = "if it should, give --mooring-config a file that says so"
	switch {
	case service.Spec.Type != v1.ServiceTypeLoadBalancer:
		for key := range service.Annotations {
			if strings.HasPrefix(key, "mooring.nlb/") {
				problems.Add(nlb.Note, nlb.ReasonConflict, nlb.Origin{Key: "spec.type", Value: string(service.Spec.Type)},
					"Mooring's annotations have no effect unless the type is LoadBalancer", "")
			}
		}
	case service.Spec.LoadBalancerClass != nil:
		problems.Add(nlb.Note, nlb.ReasonUnsupported, parse.ControllerChoice(service), "not checked, as Mooring does not serve this class", remedy)
	default:
		problems.Add(nlb.Note, nlb.ReasonUnsupported, parse.ControllerChoice(service), "not checked, as Mooring does not serve this type", remedy)
	}
	return problems
}

// addressClaims holds the first Service that asked for each address.
type addressClaims map[string]claimant

type claimant struct {
	owner nlb.Owner
	at    manifest.Position
}

// add gives only notes, as the manifests may be for different networks.
func (c addressClaims) add(service *manifest.Service, spec *nlb.Spec) (problems nlb.Problems) {
	for _, address := range spec.Addresses {
		if first, claimed := c[address.String()]; !claimed {
			c[address.String()] = claimant{services.Owner(service.Service), service.Position("")}
		} else if first.owner != services.Owner(service.Service) {
			problems.Add(nlb.Note, nlb.ReasonAddressBusy, address.Origin,
				fmt.Sprintf("%s (%s) also asks for %s", first.owner, first.at, address), "in one network, only one of them gets it")
		}
	}
	return problems
}

func (p locatedProblem) String() string {
	if p.Service == "" {
		return fmt.Sprintf("%s: %s", p.Position, describe(p.Problem))
	}
	return fmt.Sprintf("%s: %s: %s", p.Position, p.Service, describe(p.Problem))
}

func (v validation) print(w io.Writer) {
	for _, problem := range v.Problems {
		fmt.Fprintln(w, problem.String())
	}
	fmt.Fprintf(w, "%s checked, %s\n", words.Count(v.Checked, "Service"), words.Count(v.wrong(), "problem"))
}
