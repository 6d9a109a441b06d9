package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	ionoscloud "github.com/ionos-cloud/sdk-go/v6"
)

// RequestID names a write that IONOS has accepted and will carry out later.
type RequestID string

// Request is an unfinished write to a balancer or an IP block.
type Request struct {
	ID RequestID
	// Resource is the ID of the balancer or block, unless the request creates it.
	Resource string
	// Deletes is set if that resource as a whole is to go.
	Deletes bool
	// Balancer or BlockName is what the request creates, if anything.
	Balancer  *Balancer
	BlockName string
}

// accepted finds a write's request in its Location, .../requests/ID/status.
func (c *Client) accepted(response *ionoscloud.APIResponse, err error) (RequestID, error) {
	if err != nil {
		return "", c.translate(err)
	}
	_, rest, _ := strings.Cut(response.Header.Get("Location"), "/requests/")
	id, _, _ := strings.Cut(rest, "/")
	if id == "" {
		return "", errors.New("IONOS accepted the write without saying where to follow it")
	}
	return RequestID(id), nil
}

// UnfinishedRequests lists the writes under way, whoever made them. A write
// that is missing from it shows in any listing of resources that follows.
func (c *Client) UnfinishedRequests(ctx context.Context) ([]Request, error) {
	var requests []Request
	// In this order, a request that starts running meanwhile is not missed.
	for _, status := range []string{ionoscloud.RequestStatusQueued, ionoscloud.RequestStatusRunning} {
		items, err := list(c, "requests", func(offset int32) (*[]ionoscloud.Request, *ionoscloud.PaginationLinks, error) {
			reply, _, err := c.sdk.RequestsApi.RequestsGet(ctx).FilterStatus(status).Depth(2).Offset(offset).Execute()
			return reply.Items, reply.Links, err
		})
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			if request, ok := c.readRequest(item); ok {
				requests = append(requests, request)
			}
		}
	}
	return requests, nil
}

func (c *Client) readRequest(item ionoscloud.Request) (Request, bool) {
	request := Request{ID: RequestID(*item.Id)}
	address, err := url.Parse(value(item.Properties.Url))
	if err != nil {
		return request, false
	}
	rest, toBalancers := below(address.Path, "/datacenters/"+c.datacenter+"/networkloadbalancers")
	if !toBalancers {
		var toBlocks bool
		if rest, toBlocks = below(address.Path, "/ipblocks"); !toBlocks {
			return request, false
		}
	}
	if rest != "" {
		request.Resource, _, _ = strings.Cut(rest, "/")
		request.Deletes = rest == request.Resource && value(item.Properties.Method) == http.MethodDelete
		return request, true
	}
	// A block's name is in the same place as a balancer's.
	var body ionoscloud.NetworkLoadBalancer
	if json.Unmarshal([]byte(value(item.Properties.Body)), &body) != nil {
		return request, false
	}
	if created := readBalancer(body); toBalancers {
		request.Balancer = &created
	} else {
		request.BlockName = created.Name
	}
	return request, true
}

// below returns the part of a path that follows a collection.
func below(path, collection string) (string, bool) {
	_, rest, found := strings.Cut(path+"/", collection+"/")
	return strings.Trim(rest, "/"), found
}

// Outcome is how far a request has got.
type Outcome struct {
	Finished, Failed bool
	Message          string
}

// Outcome asks after a request.
func (c *Client) Outcome(ctx context.Context, id RequestID) (Outcome, error) {
	reply, _, err := c.sdk.RequestsApi.RequestsStatusGet(ctx, string(id)).Execute()
	switch err = c.translate(err); {
	case HasStatus(err, http.StatusNotFound):
		// IONOS has forgotten it. The listings say what became of it.
		return Outcome{Finished: true}, nil
	case err != nil:
		return Outcome{}, fmt.Errorf("follow request %s: %w", id, err)
	}
	status := value(reply.Metadata.GetStatus())
	failed := status == ionoscloud.RequestStatusFailed
	return Outcome{
		Finished: failed || status == ionoscloud.RequestStatusDone, Failed: failed,
		Message: c.clean(value(reply.Metadata.GetMessage())),
	}, nil
}
