package queue_test

import (
	"testing"

	"k8s.io/client-go/tools/cache"

	"github.com/mooring-nlb/mooring/internal/controller/queue"
)

func TestAServiceThatMustGoFirstDoesNotWaitForItsOwnRoutineSync(t *testing.T) {
	q := queue.New(func(queue.Trigger, int) {})
	defer q.Close()
	urgent, other := cache.ObjectName{Name: "urgent"}, cache.ObjectName{Name: "other"}
	q.Add(urgent, queue.Targets)
	q.Add(other, queue.Targets)
	running := q.Next(t.Context(), queue.Targets)

	q.AddFirst(urgent)
	if running.Preempted.Err() == nil {
		t.Error("the sync that is under way keeps its priority")
	}
	q.Done(running, nil)
	if next := q.Next(t.Context(), queue.Targets); next.Key != urgent || !next.First {
		t.Errorf("the next item is %+v", next)
	}
}
