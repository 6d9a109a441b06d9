package instances

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// ErrNotInstance says that a providerID names something other than an EC2
// instance, such as a Fargate task or another provider's machine.
var ErrNotInstance = errors.New("not an EC2 instance")

// instanceID admits no wildcard, since IDs are sent as filter values.
var instanceID = regexp.MustCompile(`^i-[0-9a-z][0-9a-z-]{0,32}$`)

// ParseProviderID returns the instance ID in aws:///<zone>/<id>, aws:////<id> or a bare <id>.
func ParseProviderID(providerID string) (string, error) {
	_, id, err := splitProviderID(providerID)
	return id, err
}

func splitProviderID(providerID string) (zone, id string, err error) {
	path, hasScheme := strings.CutPrefix(providerID, "aws://")
	segments := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	last := len(segments) - 1
	if last < 0 || last > 0 && !hasScheme || !instanceID.MatchString(segments[last]) {
		return "", "", fmt.Errorf("providerID %q is %w", providerID, ErrNotInstance)
	}
	if last > 0 {
		zone = segments[last-1]
	}
	return zone, segments[last], nil
}
