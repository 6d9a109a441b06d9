package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"golang.org/x/sync/errgroup"
)

// attempt is how far one controller got in a scenario.
type attempt struct {
	name    string
	results []result
	err     error
	// peer is set for the real AWS controllers.
	peer bool
}

func (a attempt) peakMiB() (peak float64) {
	for _, r := range a.results {
		peak = max(peak, r.usage.peakMiB)
	}
	return peak
}

// checkMemory wants the first controller to stay below every peer that finished.
func checkMemory(attempts []attempt) error {
	own := attempts[0].peakMiB()
	for _, a := range attempts {
		if a.peer && a.err == nil && a.peakMiB() <= own {
			return fmt.Errorf("%.1f MiB is not below the %.1f of %s", own, a.peakMiB(), a.name)
		}
	}
	return nil
}

// compete gives each controller its own cluster and account. They run at once
// if the scenario is mostly waiting, and otherwise one by one.
func compete(ctx context.Context, s scenario, contenders []contender, o options) []attempt {
	attempts := make([]attempt, len(contenders))
	var group errgroup.Group
	if !s.delays {
		group.SetLimit(1)
	}
	for i, c := range contenders {
		group.Go(func() error {
			a := &attempts[i]
			a.peer = c.peer
			var text strings.Builder
			printHeading(&text, s, c.name, o.latency)
			a.name, a.err = c.name, s.run(ctx, c, o, func(r result) {
				a.results = append(a.results, r)
				r.print(&text)
			})
			if a.err != nil {
				fmt.Fprintln(&text, "did not finish", a.err)
			}
			_, _ = io.WriteString(os.Stdout, text.String())
			return nil
		})
	}
	_ = group.Wait()
	return attempts
}

func printComparison(w io.Writer, s scenario, attempts []attempt) {
	if len(attempts) < 2 {
		return
	}
	_, _ = fmt.Fprintf(w, "\n%s side by side: every call per Service, with polls and throttled calls\n\n", s.name)
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	row := func(label string, cell func(attempt) string) {
		cells := []string{label}
		for _, a := range attempts {
			cells = append(cells, cell(a))
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	ofPhase := func(i int, figure func(result) string) func(attempt) string {
		return func(a attempt) string {
			if i >= len(a.results) {
				return "unfinished"
			}
			return figure(a.results[i])
		}
	}
	row("", func(a attempt) string { return a.name })
	for i, p := range s.phases {
		row(p.name, ofPhase(i, func(r result) string { return fmt.Sprintf("%.1f in %.1f s", r.allPerService(), r.took.Seconds()) }))
		if p.name == create.name {
			row("all published", ofPhase(i, func(r result) string { return fmt.Sprintf("%.1f s", r.published.Seconds()) }))
		}
		if p.name == create.name && s.delays {
			row("all serving", ofPhase(i, func(r result) string { return fmt.Sprintf("%.0f s", r.serving.Seconds()) }))
		}
	}
	row("peak memory", func(a attempt) string { return fmt.Sprintf("%.1f MiB", a.peakMiB()) })
	_ = table.Flush()
}
