// Command mooring checks manifests, previews changes and explains balancers.
// Installed as kubectl-mooring, it is also a kubectl plugin.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"

	"github.com/mooring-nlb/mooring/internal/cli"
	_ "github.com/mooring-nlb/mooring/pkg/providers/aws"
	_ "github.com/mooring-nlb/mooring/pkg/providers/haproxy"
	_ "github.com/mooring-nlb/mooring/pkg/providers/ionos"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second interrupt ends the program at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, os.Args, cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}
