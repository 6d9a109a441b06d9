package agent

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"

	"github.com/mooring-nlb/mooring/internal/agent/api"
)

// snapshot is what each address should serve.
type snapshot map[netip.Addr]api.Proxy

func (s snapshot) addresses() []netip.Addr {
	return slices.SortedFunc(maps.Keys(s), netip.Addr.Compare)
}

const (
	snapshotFile = "state.json"
	// snapshotVersion changes whenever an older agent would misread the file.
	snapshotVersion = 1
)

type savedSnapshot struct {
	Version   int      `json:"version"`
	Addresses snapshot `json:"addresses"`
}

func (s snapshot) save(path string) error {
	content, err := json.Marshal(savedSnapshot{Version: snapshotVersion, Addresses: s})
	if err == nil {
		err = writeFile(path, append(content, '\n'))
	}
	if err != nil {
		return fmt.Errorf("saving the state: %w", err)
	}
	return nil
}

// loadSnapshot reads the last good state, and trusts it no more than the cluster's.
func loadSnapshot(path string) (snapshot, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var header struct{ Version int }
	if err := json.Unmarshal(content, &header); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if header.Version != snapshotVersion {
		return nil, fmt.Errorf("%s has version %d, and this agent reads version %d", path, header.Version, snapshotVersion)
	}
	var saved savedSnapshot
	if err := json.Unmarshal(content, &saved); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if saved.Addresses == nil {
		return nil, fmt.Errorf("%s is damaged: it has no addresses", path)
	}
	for ip, proxy := range saved.Addresses {
		if !api.Usable(ip) {
			return nil, fmt.Errorf("%s is damaged: %q is not a unicast address", path, ip)
		}
		if err := proxy.Validate(); err != nil {
			return nil, fmt.Errorf("%s is damaged: %s: %w", path, ip, err)
		}
	}
	return saved.Addresses, nil
}
