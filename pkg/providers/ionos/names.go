package ionos

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// names writes and reads ownership marks. IONOS has no labels for balancers,
// so the mark is the name:
//
//	mooring_<cluster hash>_<Service UID>_<generation>_<name>.<namespace>.svc
//
// The hash and the UID prove ownership. The generation keeps a replacement's
// name apart from its predecessor's. The rest is for people, and comes last in
// case it is cut off.
type names struct {
	prefix    string
	maxLength int
}

// mark is what a name says.
type mark struct {
	// owner has only a UID if the name had no room for more.
	owner      nlb.Owner
	generation int
}

func newNames(clusterID string, maxLength int) names {
	hash := sha256.Sum256([]byte(clusterID))
	return names{prefix: fmt.Sprintf("mooring_%x_", hash[:5]), maxLength: maxLength}
}

func (n names) format(m mark) string {
	short := fmt.Sprintf("%s%s_%d", n.prefix, m.owner.UID, m.generation)
	if long := fmt.Sprintf("%s_%s.%s.svc", short, m.owner.Name, m.owner.Namespace); len(long) <= n.maxLength {
		return long
	}
	return short
}

// parse reports whether a resource belongs to a Service of this cluster.
func (n names) parse(name string) (mark, bool) {
	rest, ours := strings.CutPrefix(name, n.prefix)
	uid, rest, _ := strings.Cut(rest, "_")
	number, label, _ := strings.Cut(rest, "_")
	generation, err := strconv.Atoi(number)
	if !ours || uid == "" || err != nil {
		return mark{}, false
	}
	m := mark{owner: nlb.Owner{UID: types.UID(uid)}, generation: generation}
	if parts := strings.Split(label, "."); len(parts) == 3 && parts[2] == "svc" {
		m.owner.Name, m.owner.Namespace = parts[0], parts[1]
	}
	return m, true
}

// same reports whether two names have one mark, however much of them was cut off.
func (n names) same(a, b string) bool {
	first, ours := n.parse(a)
	second, _ := n.parse(b)
	return ours && first.owner.UID == second.owner.UID && first.generation == second.generation
}

// describe names a resource for a report: by its Service, if it has one.
func (n names) describe(kind, name string) string {
	if m, ours := n.parse(name); ours && m.owner.Name != "" {
		return fmt.Sprintf("the %s of Service %s", kind, m.owner)
	}
	return fmt.Sprintf("the %s %q", kind, name)
}
