// Package harness runs real programs for tests, the demo and the benchmark:
// etcd, kube-apiserver and Mooring's own binaries. It needs Linux.
//
// Functions that return an error suit any program. Those that take a
// testing.TB also clean up, and show the logs when the test fails.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// BinDirVariable names the environment variable that points at prebuilt
// binaries. Make sets it, so that each is linked once for all test packages.
const BinDirVariable = "MOORING_BIN_DIR"

// Tool returns the path of a third-party program. It looks in the cache that
// `make tools` fills, on PATH, and in the sbin folders that an ordinary user's
// PATH lacks.
func Tool(name string) (string, error) {
	var candidates []string
	if cache, err := os.UserCacheDir(); err == nil {
		candidates = []string{filepath.Join(cache, "mooring", "bin", name), filepath.Join(cache, "mooring", "conda", "bin", name)}
	}
	for _, candidate := range append(candidates, name, "/usr/sbin/"+name, "/sbin/"+name) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: run `make tools`, or put it on PATH", name)
}

// Root returns the top of the checkout that holds the working directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is not inside a Mooring checkout")
}

// ScaledController is the cloud-controller-manager built with the tag timescale.
// Its flag --time-scale shortens the controller's waits to suit a fast simulator.
const ScaledController = "cloud-controller-manager-timescale"

var builds sync.Map // command name → func() (string, error)

// Binary returns the path of one of the commands under cmd/. It takes it from
// $MOORING_BIN_DIR if that is set, and otherwise builds it, once per process.
func Binary(ctx context.Context, name string) (string, error) {
	if dir := os.Getenv(BinDirVariable); dir != "" {
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil {
			return "", fmt.Errorf("%s is set, but holds no %s: %w", BinDirVariable, name, err)
		}
		return path, nil
	}
	once, _ := builds.LoadOrStore(name, sync.OnceValues(func() (string, error) { return build(ctx, name) }))
	return once.(func() (string, error))()
}

// build keeps its output between runs, because go build then skips linking
// when nothing has changed.
func build(ctx context.Context, name string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "test", name)
	unlock, err := lockFile(path + ".lock") // test packages run side by side
	if err != nil {
		return "", err
	}
	defer unlock()
	tags := "grpcnotrace" // as in the Makefile
	if name == ScaledController {
		name, tags = "cloud-controller-manager", tags+",timescale"
	}
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-tags="+tags, "-o", path, "./cmd/"+name)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, strings.TrimSpace(string(out)))
	}
	return path, nil
}

func lockFile(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), file.Close())
	}
	return func() { _ = file.Close() }, nil
}
