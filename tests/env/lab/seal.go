package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/mooring-nlb/mooring/tests/env/harness"
)

// The lab runs copies of the calling program, and tells each its part here.
const (
	roleVariable = "MOORING_LAB_ROLE"

	roleTrial  = "trial"  // finds out whether namespaces work, and exits
	roleSealed = "sealed" // the program proper
	roleRoot   = "root"   // the same, with the machine's root
	rolePod    = "pod"
)

// largeVariable makes root do without a user namespace. In one, nft cannot enlarge its
// socket's buffer, and kube-proxy then fails to write the rules for many ports at once.
const largeVariable = "MOORING_LAB_LARGE"

// ErrUnavailable is wrapped by errors about a machine that cannot run the lab.
var ErrUnavailable = errors.New("the lab is unavailable")

// sealed is true once this process is known to have no way out.
var sealed bool

// Main is the TestMain of a package that uses the lab. It runs the tests in
// sealed namespaces. Commands are as for Enter.
func Main(m *testing.M, commands ...string) {
	if err := Enter(commands...); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// aloneVariable names the one test that a copy of the program is there for.
const aloneVariable = "MOORING_LAB_TEST"

// Parallel runs the body of a top-level test beside other parallel tests. As a process
// holds one lab, it does so in a copy of the program, with namespaces of its own.
func Parallel(t *testing.T, body func(*testing.T)) {
	t.Helper()
	if os.Getenv(aloneVariable) == t.Name() {
		body(t)
		return
	}
	t.Parallel()
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	cmd := inNewNamespaces(roleSealed)
	cmd.Args, cmd.Env = []string{os.Args[0], "-test.v", "-test.run=^" + t.Name() + "$"}, append(cmd.Env, aloneVariable+"="+t.Name())
	cmd.Stdout = t.Output()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Run(); err != nil {
		t.Error(err)
	}
}

// Enter must come first in a program that uses the lab. It runs the program
// again in new user, mount and network namespaces, and returns nil only in that
// copy; the original exits when the copy does. After an error the program is
// where it started.
//
// Commands names the programs under cmd/ that harness.Binary will be asked for.
// They are built first, because nothing can be downloaded afterwards.
func Enter(commands ...string) error {
	switch os.Getenv(roleVariable) {
	case rolePod:
		exit(runPod())
	case roleTrial:
		exit(seal())
	case roleSealed:
		return seal()
	}
	if err := checkMachine(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	cmd := inNewNamespaces(roleSealed)
	for _, name := range commands {
		path, err := harness.Binary(context.Background(), name)
		if err != nil {
			return err
		}
		cmd.Env = append(cmd.Env, harness.BinDirVariable+"="+filepath.Dir(path))
	}
	if os.Getenv(largeVariable) != "" {
		cmd.SysProcAttr = asRoot(0)
	}
	return handOver(cmd)
}

// EnterAsRoot is Enter for a program that runs containers, which a user
// namespace does not allow. The copy is the first process of a PID namespace, so
// that whatever it starts ends with it, daemons included.
func EnterAsRoot() error {
	if os.Getenv(roleVariable) == roleRoot {
		if err := seal(); err != nil {
			return err
		}
		if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
			return fmt.Errorf("mounting a private /proc: %w", err)
		}
		return nil
	}
	if os.Geteuid() != 0 {
		return fmt.Errorf("%w: real kubelets need root", ErrUnavailable)
	}
	cmd := inNewNamespaces(roleRoot)
	cmd.SysProcAttr = asRoot(syscall.CLONE_NEWPID)
	return handOver(cmd)
}

// asRoot gives a process its own network and mounts, and maybe further namespaces, without a user namespace.
func asRoot(further uintptr) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | further, Pdeathsig: syscall.SIGKILL}
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func checkMachine() error {
	for _, name := range []string{"ip", "nft", "kube-proxy"} {
		if _, err := harness.Tool(name); err != nil {
			return err
		}
	}
	if out, err := inNewNamespaces(roleTrial).CombinedOutput(); err != nil {
		return fmt.Errorf("it needs unprivileged user namespaces, so that `unshare -rnm true` works: %w %s",
			err, strings.TrimSpace(string(out)))
	}
	return nil
}

// inNewNamespaces is `unshare -rnm` for this program.
func inNewNamespaces(role string) *exec.Cmd {
	return &exec.Cmd{
		Path: self,
		Args: os.Args,
		// kube-proxy looks for nft on PATH, and an ordinary user's lacks sbin.
		Env: append(harness.Environ(), roleVariable+"="+role, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin"),
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
			Pdeathsig:   syscall.SIGKILL,
		},
	}
}

// self stays valid when `go run` has removed the program's file.
const self = "/proc/self/exe"

// handOver lets cmd stand in for this process. It returns only if cmd cannot start.
func handOver(cmd *exec.Cmd) error {
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("entering the lab: %w", err)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s) // fails only if it has exited
		}
	}()
	_ = cmd.Wait() // the exit code says it all
	os.Exit(cmd.ProcessState.ExitCode())
	return nil
}

// seal checks that the namespaces are new, and makes them usable.
func seal() error {
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 {
			return fmt.Errorf("%s is set outside the lab (interface %s is up): unset it", roleVariable, link.Name)
		}
	}
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mounting a private /run: %w", err)
	}
	if err := router.configure("link set lo up", "address add "+RouterAddress.String()+" dev lo"); err != nil {
		return err
	}
	sealed = true
	return router.tune()
}
