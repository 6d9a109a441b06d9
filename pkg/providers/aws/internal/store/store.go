// Package store holds every AWS call of the load balancer provider, and what they
// have shown. It decides nothing: pure code says what to read and what to write.
package store

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/client-go/dynamic"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/instances"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
)

// Store is one process's view of one account and region.
type Store struct {
	cloud      *api.Cloud
	cluster    ownership.Cluster
	cache      *cache
	reader     *reader
	nodes      *nodeIndex
	visibility *visibility
	locks      locks
	started    time.Time

	mutex    sync.Mutex
	memories map[nlb.Owner]*memory
	// noRoom is AWS's refusal of another load balancer, which holds for every Service, until noRoomUntil.
	noRoom      error
	noRoomUntil time.Time
}

// New returns a store that has read nothing. kubernetes may be nil.
func New(cloud *api.Cloud, cluster ownership.Cluster, instances *instances.Cache, kubernetes dynamic.Interface) *Store {
	c, nodes := newCache(), &nodeIndex{instances: instances}
	r := newReader(cloud, c, nodes, kubernetes)
	return &Store{
		cloud: cloud, cluster: cluster, cache: c, reader: r, nodes: nodes, visibility: newVisibility(cloud, c, r.elb),
		started: time.Now(), memories: map[nlb.Owner]*memory{},
	}
}

// maxReads stops code whose needs never end.
const maxReads = 30

// Observe calls decide with a snapshot, and again after reading whatever that asks
// for, until it asks for nothing more.
func (s *Store) Observe(ctx context.Context, req *nlb.Request, decide func(*model.Snapshot)) error {
	nodes, err := s.nodes.lookUp(ctx, req.Nodes)
	if err != nil {
		return err
	}
	p := &pass{req: req, began: time.Now(), read: map[model.Fact]bool{}, interfaces: map[model.Fact][]model.Interface{}}
	for range maxReads {
		snapshot, versions := s.cache.snapshot()
		snapshot.Nodes, snapshot.Memory, snapshot.LBC = nodes, s.recall(req.Owner), p.lbc
		snapshot.Read, snapshot.Interfaces, snapshot.PodInterfaces = maps.Clone(p.read), maps.Clone(p.interfaces), p.podInterfaces
		if decide(snapshot); !snapshot.Incomplete() {
			return nil
		}
		p.versions = versions
		if err := s.reader.readAll(ctx, p, snapshot.Missing); err != nil {
			return err
		}
	}
	return fmt.Errorf("the plan still lacks facts after %d rounds of reads", maxReads)
}
