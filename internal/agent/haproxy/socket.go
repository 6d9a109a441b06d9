package haproxy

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

// sendAll runs groups of commands over few connections. The only sign of failure
// is a reply that is not among the expected ones.
func (s socket) sendAll(ctx context.Context, groups []string, expected func(reply string) bool) error {
	// A line must fit into HAProxy's buffer of 16 KiB.
	const longestLine = 12 << 10
	var errs []error
	for len(groups) > 0 {
		n, length := 1, len(groups[0])
		for ; n < len(groups) && length+len(groups[n]) < longestLine; n++ {
			length += len(groups[n]) + 1
		}
		replies, err := s.send(ctx, groups[:n]...)
		if err != nil {
			return err
		}
		for reply := range strings.Lines(replies) {
			if reply = strings.TrimSpace(reply); reply != "" && !expected(reply) && len(errs) == 0 {
				errs = append(errs, fmt.Errorf("HAProxy answers %q", reply))
			}
		}
		groups = groups[n:]
	}
	return errors.Join(errs...)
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
	// connections counts those that each section has open.
	connections map[string]int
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
	const frontendsAndServers = "show stat -1 5 -1"
	reply, err := s.send(ctx, "show info", frontendsAndServers)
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
	if err := p.parseStats(table); err != nil {
		return nil, fmt.Errorf("reading HAProxy's statistics: %w", err)
	}
	return p, nil
}

func (p *process) parseStats(table string) error {
	reader := csv.NewReader(strings.NewReader(table))
	header, err := reader.Read()
	if err != nil {
		return err
	}
	column := map[string]int{}
	for _, name := range []string{"pxname", "svname", "addr", "status", "scur", "check_status", "check_code", "check_desc"} {
		if column[name] = slices.Index(header, name); column[name] < 0 {
			return fmt.Errorf("there is no column %s", name)
		}
	}
	reader.ReuseRecord = true
	p.sections, p.connections = map[string]map[string]serverStatus{}, map[string]int{}
	for {
		row, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		section, name := row[column["pxname"]], row[column["svname"]]
		if p.sections[section] == nil {
			p.sections[section] = map[string]serverStatus{}
		}
		if name == "FRONTEND" {
			p.connections[section], _ = strconv.Atoi(row[column["scur"]])
		} else {
			address, _ := netip.ParseAddrPort(row[column["addr"]])
			p.sections[section][name] = serverStatus{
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
