package ionos

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/ionos/internal/api"
)

const providerIDPrefix = "ionos://"

var (
	errForeignNode   = errors.New("its providerID is not " + providerIDPrefix + "<server UUID>")
	errNoServer      = errors.New("no such server in the data center")
	errAmbiguousName = errors.New("several servers have its name")
)

// parseProviderID returns the ID of a node's server.
func parseProviderID(providerID string) (string, error) {
	text, ok := strings.CutPrefix(providerID, providerIDPrefix)
	id, err := uuid.Parse(strings.TrimPrefix(text, "/"))
	if !ok || err != nil {
		return "", errForeignNode
	}
	return id.String(), nil
}

// serverIndex is one reading of a data centre's servers.
type serverIndex struct {
	all    []api.Server
	byID   map[string]api.Server
	byName map[string][]api.Server
}

func indexServers(all []api.Server) *serverIndex {
	index := &serverIndex{all: all, byID: map[string]api.Server{}, byName: map[string][]api.Server{}}
	for _, server := range all {
		name := strings.ToLower(server.Name)
		index.byID[server.ID], index.byName[name] = server, append(index.byName[name], server)
	}
	return index
}

// find goes by a node's providerID, or by its name until it has one.
func (index *serverIndex) find(node *nlb.Node) (api.Server, error) {
	if node.ProviderID == "" {
		switch named := index.byName[node.Name]; len(named) {
		case 0:
			return api.Server{}, errNoServer
		case 1:
			return named[0], nil
		}
		return api.Server{}, errAmbiguousName
	}
	id, err := parseProviderID(node.ProviderID)
	if err != nil {
		return api.Server{}, err
	}
	server, ok := index.byID[id]
	if !ok {
		return api.Server{}, errNoServer
	}
	return server, nil
}

// servers caches the servers of one data centre.
type servers struct {
	cache *cache[*serverIndex]

	mutex sync.Mutex
	// missed holds when each node was last sought in vain, so that a node in
	// another data centre does not cause a listing in every sync.
	missed map[nodeKey]time.Time
}

type nodeKey struct{ name, providerID string }

const missMemory = time.Minute

func newServers(client *api.Client, datacenter string) *servers {
	return &servers{missed: map[nodeKey]time.Time{}, cache: newCache(func(ctx context.Context) (*serverIndex, error) {
		all, err := client.Servers(ctx, datacenter)
		return indexServers(all), err
	})}
}

func (s *servers) list(ctx context.Context, maxAge time.Duration) ([]api.Server, error) {
	index, err := s.cache.get(ctx, maxAge)
	if err != nil {
		return nil, err
	}
	return index.all, nil
}

// knowing returns an index that is newer than any of the nodes that it lacks.
func (s *servers) knowing(ctx context.Context, nodes []nlb.Node, maxAge time.Duration) (*serverIndex, error) {
	index, err := s.cache.get(ctx, maxAge)
	if err != nil {
		return nil, err
	}
	s.noteMisses(index, nodes)
	return s.cache.get(ctx, anyAge)
}

// noteMisses invalidates the cache if it lacks a node that was not missed lately.
func (s *servers) noteMisses(index *serverIndex, nodes []nlb.Node) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for key, when := range s.missed {
		if time.Since(when) > missMemory {
			delete(s.missed, key)
		}
	}
	for i := range nodes {
		key := nodeKey{nodes[i].Name, nodes[i].ProviderID}
		if _, err := index.find(&nodes[i]); errors.Is(err, errNoServer) && s.missed[key].IsZero() {
			s.missed[key] = time.Now()
			s.cache.invalidate()
		}
	}
}
