package contract

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
)

// ErrCut is the error of a call that the suite interrupted.
var ErrCut = errors.New("connection reset by the contract suite")

// Wire lies between one controller and its cloud. It counts calls, and is
// where the suite injects faults. The zero Wire lets everything through.
type Wire struct {
	mutex         sync.Mutex
	reads, writes int
	// fault strikes the call that brings its counter to at.
	fault        fault
	at           int
	struck, dead bool
	kill         context.CancelFunc
}

type fault int

const (
	noFault fault = iota
	// crash lets a write take effect and kills the controller before the reply.
	crash
	// lostReply lets a write take effect and tells the controller that it failed.
	lostReply
	// outage fails a read and all later ones.
	outage
)

// Read makes a call that changes nothing.
func (w *Wire) Read(call func() error) error {
	w.mutex.Lock()
	w.reads++
	w.struck = w.struck || w.fault == outage && w.reads == w.at
	cut := w.dead || w.fault == outage && w.struck
	w.mutex.Unlock()
	if cut {
		return ErrCut
	}
	return call()
}

// Write makes a call that may change the cloud.
func (w *Wire) Write(call func() error) error {
	w.mutex.Lock()
	if w.dead {
		w.mutex.Unlock()
		return ErrCut
	}
	w.writes++
	strikes := (w.fault == crash || w.fault == lostReply) && w.writes == w.at
	dies := strikes && w.fault == crash
	w.struck, w.dead = w.struck || strikes, dies
	w.mutex.Unlock()

	err := call()
	if dies {
		w.kill()
	}
	if strikes {
		return ErrCut
	}
	return err
}

// Transport sends HTTP requests through the wire. If isWrite is nil, every
// method but GET and HEAD is a write.
func (w *Wire) Transport(next http.RoundTripper, isWrite func(*http.Request) bool) http.RoundTripper {
	if isWrite == nil {
		isWrite = func(r *http.Request) bool { return r.Method != http.MethodGet && r.Method != http.MethodHead }
	}
	return &transport{wire: w, next: next, isWrite: isWrite}
}

type transport struct {
	wire    *Wire
	next    http.RoundTripper
	isWrite func(*http.Request) bool
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	through := t.wire.Read
	if t.isWrite(request) {
		through = t.wire.Write
	}
	var response *http.Response
	unread := io.Closer(request.Body)
	err := through(func() (err error) {
		unread = nil
		if response, err = t.next.RoundTrip(request); err == nil { //nolint:bodyclose // the caller's, or closed below
			unread = response.Body
		}
		return err
	})
	if err != nil {
		if unread != nil {
			_ = unread.Close()
		}
		return nil, err
	}
	return response, nil
}

// arm makes a fault strike the nth call from now, of the kind that it affects.
func (w *Wire) arm(f fault, n int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.fault, w.struck, w.at = f, false, w.writes+n
	if f == outage {
		w.at = w.reads + n
	}
}

// disarm reports whether the fault struck.
func (w *Wire) disarm() bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.fault = noFault
	return w.struck
}

func (w *Wire) written() int {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.writes
}

func (w *Wire) crashed() bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.dead
}
