package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// usage is what a process has used since it started.
type usage struct {
	// peakMiB includes the pages of the binary. ownMiB leaves them out, and is as of now.
	peakMiB, ownMiB float64
	cpu             time.Duration
}

var memoryLines = regexp.MustCompile(`(?s)VmHWM:\s*(\d+) kB.*RssAnon:\s*(\d+) kB`)

func readUsage(pid int) (usage, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return usage{}, err
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return usage{}, err
	}
	// User and system time are the 12th and 13th fields after the name, in hundredths of a second.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	memory := memoryLines.FindStringSubmatch(string(status))
	if memory == nil || len(fields) < 13 {
		return usage{}, fmt.Errorf("process %d has ended", pid)
	}
	number := func(s string) float64 { n, _ := strconv.ParseFloat(s, 64); return n }
	return usage{
		peakMiB: number(memory[1]) / 1024,
		ownMiB:  number(memory[2]) / 1024,
		cpu:     scale(10*time.Millisecond, number(fields[11])+number(fields[12])),
	}, nil
}

// evict drops a binary from the page cache. Linux maps cached pages in blocks
// whose size depends on how the file was written, which moves resident memory
// by 10 MiB between two copies of one program.
func evict(binary string) error {
	path, err := exec.LookPath(binary)
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
}
