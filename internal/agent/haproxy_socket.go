package agent

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const socketTimeout = 5 * time.Second

// socket is the path of HAProxy's Runtime API or master CLI.
type socket string

// send runs commands and returns their replies.
func (s socket) send(ctx context.Context, commands ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, socketTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Name: string(s), Net: "unix"})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if _, err := io.WriteString(conn, strings.Join(commands, ";")+"\n"); err != nil {
		return "", err
	}
	// The master CLI waits for more until it sees the end.
	_ = conn.CloseWrite()
	reply, err := io.ReadAll(conn)
	return strings.TrimSpace(string(reply)), err
}

// expect runs commands whose only sign of failure is another reply.
func (s socket) expect(ctx context.Context, want string, commands ...string) error {
	reply, err := s.send(ctx, commands...)
	if err == nil && reply != want {
		return fmt.Errorf("HAProxy answers %q with %q", commands[0], reply)
	}
	return err
}

// isStopped tells a HAProxy that is not running from one that is slow.
func isStopped(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
}

// process is what the current HAProxy worker says of itself.
type process struct {
	pid, shape string
	uptime     time.Duration
	// sections maps the name of each section to its servers, by name.
	sections map[string]map[string]serverStatus
}

type serverStatus struct {
	// status is such as "UP", "UP 1/2", "DOWN", "DRAIN" or "MAINT".
	status string
	// check is such as "L7OK", "L4CON" or "INI", and code is the HTTP status.
	check, code string
	// description is HAProxy's wording of check.
	description string
	busy        bool
	address     netip.AddrPort
}

func (s serverStatus) isUp() bool { return strings.HasPrefix(s.status, "UP") }

// isTurning reports whether the last check went against the status.
func (s serverStatus) isTurning() bool { return !s.isWithdrawn() && strings.Contains(s.status, "/") }

func (s serverStatus) isWithdrawn() bool {
	return strings.HasPrefix(s.status, "MAINT") || strings.HasPrefix(s.status, "DRAIN")
}

// inspect asks both questions on one connection, so one worker answers them.
func (s socket) inspect(ctx context.Context) (*process, error) {
	reply, err := s.send(ctx, "show info", "show stat")
	if err != nil {
		return nil, err
	}
	info, table, ok := strings.Cut(reply, "\n# ")
	if !ok {
		return nil, fmt.Errorf("HAProxy answers \"show stat\" with %.100q", reply)
	}
	p := &process{}
	for line := range strings.Lines(info) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), ": "); key {
		case "Pid":
			p.pid = value
		case "Uptime_sec":
			p.uptime, _ = time.ParseDuration(value + "s")
		case "description":
			p.shape = value
		}
	}
	if p.sections, err = parseStats(table); err != nil {
		return nil, fmt.Errorf("reading HAProxy's statistics: %w", err)
	}
	return p, nil
}

func parseStats(table string) (map[string]map[string]serverStatus, error) {
	reader := csv.NewReader(strings.NewReader(table))
	header, err := reader.Read()
	if err != nil {
		return nil, err
	}
	column := map[string]int{}
	for _, name := range []string{"pxname", "svname", "addr", "status", "scur", "check_status", "check_code", "check_desc"} {
		if column[name] = slices.Index(header, name); column[name] < 0 {
			return nil, fmt.Errorf("there is no column %s", name)
		}
	}
	reader.ReuseRecord = true
	sections := map[string]map[string]serverStatus{}
	for {
		row, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return sections, nil
		}
		if err != nil {
			return nil, err
		}
		section, name := row[column["pxname"]], row[column["svname"]]
		if sections[section] == nil {
			sections[section] = map[string]serverStatus{}
		}
		if name != "FRONTEND" && name != "BACKEND" {
			address, _ := netip.ParseAddrPort(row[column["addr"]])
			sections[section][name] = serverStatus{
				address: address,
				status:  row[column["status"]], busy: row[column["scur"]] != "0",
				// A star marks a check that is under way.
				check: strings.TrimPrefix(row[column["check_status"]], "* "),
				code:  row[column["check_code"]], description: row[column["check_desc"]],
			}
		}
	}
}

var failedReloads = regexp.MustCompile(`\[failed: (\d+)`)

// reload starts a new worker and returns it once it answers. The command's own
// reply says nothing, whether it works or not.
func reload(ctx context.Context, master, runtime socket, old *process) (*process, error) {
	const limit = 30 * time.Second
	before, err := master.send(ctx, "show proc")
	if err != nil {
		return nil, err
	}
	// The master hangs up as it executes itself again.
	if _, err := master.send(ctx, "reload"); err != nil && !errors.Is(err, syscall.ECONNRESET) {
		return nil, err
	}
	var current *process
	err = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, limit, false, func(ctx context.Context) (bool, error) {
		if p, err := runtime.inspect(ctx); err == nil && p.pid != old.pid {
			current = p
			return true, nil
		}
		if after, _ := master.send(ctx, "show proc"); failures(after) > failures(before) {
			return false, errors.New("the new worker did not start; HAProxy's log says why")
		}
		return false, nil
	})
	return current, err
}

// failures reads the master's count of reloads that failed since the last good one.
func failures(processes string) int {
	match := failedReloads.FindStringSubmatch(processes)
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(match[1])
	return n
}
