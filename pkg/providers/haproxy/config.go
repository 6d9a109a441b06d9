package haproxy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	goyaml "go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/mooring-nlb/mooring/internal/agent/api"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

const (
	maxConfigBytes = 256 << 10
	configExample  = "pools: [{name: lan, addresses: [192.0.2.20-192.0.2.40]}]"
)

// configFile is the cloud config as it is written.
type configFile struct {
	Pools []poolEntry `json:"pools"`
}

type poolEntry struct {
	Name       string   `json:"name"`
	Addresses  wordList `json:"addresses"`
	Scheme     string   `json:"scheme"`
	AutoAssign *bool    `json:"autoAssign"`
	// Namespaces is a pointer because an empty list must not mean all of them.
	Namespaces *wordList `json:"namespaces"`
}

// wordList is a list, or one string, whose entries may themselves be separated
// by commas or line breaks.
type wordList []string

func (w *wordList) UnmarshalJSON(data []byte) error {
	entries := make([]string, 1)
	if json.Unmarshal(data, &entries[0]) != nil && json.Unmarshal(data, &entries) != nil {
		return fmt.Errorf("%.80s is not a list of strings", data)
	}
	for word := range strings.FieldsFuncSeq(strings.Join(entries, ","), func(r rune) bool { return r == ',' || r == '\n' }) {
		if word = strings.TrimSpace(word); word != "" {
			*w = append(*w, word)
		}
	}
	return nil
}

// readConfig parses the cloud config, and reports all that is wrong with it.
func readConfig(file io.Reader) (pools, error) {
	if file == nil {
		return nil, errors.New("none was given: pass --cloud-config with a file such as " + configExample)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxConfigBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d KiB", maxConfigBytes>>10)
	}
	var config configFile
	if err := yaml.UnmarshalStrict(data, &config); err != nil {
		return nil, fmt.Errorf("%w; it should look like %s", err, configExample)
	}
	if hasSecondDocument(data) {
		return nil, errors.New("it has several YAML documents: put all pools in one list")
	}
	if len(config.Pools) == 0 {
		return nil, errors.New("it has no pools; it should look like " + configExample)
	}

	var all pools
	var errs []error
	for i, entry := range config.Pools {
		parsed, problems := entry.parse()
		if all.named(parsed.name) != nil {
			problems = append(problems, errors.New("an earlier pool has the same name"))
		}
		for _, problem := range problems {
			errs = append(errs, fmt.Errorf("pool %d (%.63q): %w", i+1, entry.Name, problem))
		}
		all = append(all, parsed)
	}
	if err := errors.Join(append(errs, all.overlaps()...)...); err != nil {
		return nil, err
	}
	return all, nil
}

// hasSecondDocument finds what the YAML library would silently drop.
func hasSecondDocument(data []byte) bool {
	decoder := goyaml.NewDecoder(bytes.NewReader(data))
	for first := true; ; first = false {
		var document any
		if err := decoder.Decode(&document); err != nil {
			return !errors.Is(err, io.EOF)
		}
		if !first && document != nil {
			return true
		}
	}
}

func (e poolEntry) parse() (*pool, []error) {
	var errs []error
	parsed := &pool{name: fold(e.Name), scheme: nlb.Internal, autoAssign: e.AutoAssign == nil || *e.AutoAssign}
	if len(validation.IsDNS1123Label(parsed.name)) > 0 {
		errs = append(errs, errors.New("it needs a name of at most 63 letters, digits and hyphens"))
	}
	switch scheme := nlb.Scheme(fold(e.Scheme)); scheme {
	case "":
	case nlb.Internal, nlb.InternetFacing:
		parsed.scheme = scheme
	default:
		errs = append(errs, fmt.Errorf("the scheme %.80q is neither %s nor %s", e.Scheme, nlb.Internal, nlb.InternetFacing))
	}
	if e.Namespaces != nil {
		if len(*e.Namespaces) == 0 {
			errs = append(errs, errors.New("its list of namespaces is empty: name some, or remove the list to admit all"))
		}
		for _, namespace := range *e.Namespaces {
			if len(validation.IsDNS1123Label(fold(namespace))) > 0 {
				errs = append(errs, fmt.Errorf("%.80q is not the name of a namespace", namespace))
			}
			parsed.namespaces = append(parsed.namespaces, fold(namespace))
		}
	}
	if len(e.Addresses) == 0 {
		errs = append(errs, errors.New("it has no addresses"))
	}
	for _, text := range e.Addresses {
		if addresses, err := parseSpan(text); err != nil {
			errs = append(errs, fmt.Errorf("%.100q: %w", text, err))
		} else {
			parsed.spans = append(parsed.spans, addresses)
		}
	}
	return parsed, errs
}

func fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

var errNotASpan = errors.New("not an address, a range such as 192.0.2.20-192.0.2.40, or a network such as 192.0.2.16/28")

// parseSpan reads one address, a range, or a CIDR.
func parseSpan(text string) (span, error) {
	var parsed span
	if strings.Contains(text, "/") {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return span{}, errNotASpan
		}
		if prefix != prefix.Masked() {
			return span{}, fmt.Errorf("ambiguous: write %s for the network, or %s for the one address", prefix.Masked(), prefix.Addr())
		}
		parsed = span{first: prefix.Addr(), last: lastOf(prefix), network: prefix.Addr().Is4() && prefix.Bits() < 31}
	} else {
		ends := strings.Split(strings.Map(plainHyphen, text), "-")
		first, firstErr := netip.ParseAddr(strings.TrimSpace(ends[0]))
		last, lastErr := netip.ParseAddr(strings.TrimSpace(ends[len(ends)-1]))
		if len(ends) > 2 || firstErr != nil || lastErr != nil {
			return span{}, errNotASpan
		}
		parsed = span{first: first, last: last}
	}
	switch {
	case parsed.first.Is4() != parsed.last.Is4():
		return span{}, errors.New("the range mixes IPv4 and IPv6")
	case parsed.last.Less(parsed.first):
		return span{}, errors.New("the range ends before it starts")
	case !api.Usable(parsed.first) || !api.Usable(parsed.last) || slices.ContainsFunc(unusable, parsed.encloses):
		return span{}, errors.New("it includes loopback, link-local, multicast or other addresses that a balancer cannot have")
	}
	return parsed, nil
}

// unusable has an address from each block that may lie between two usable ones.
var unusable = []netip.Addr{
	netip.MustParseAddr("127.0.0.0"), netip.MustParseAddr("169.254.0.0"), netip.MustParseAddr("224.0.0.0"),
	netip.MustParseAddr("::ffff:0:0"), netip.MustParseAddr("fe80::"),
}

// plainHyphen undoes what a word processor does to a range.
func plainHyphen(r rune) rune {
	if unicode.Is(unicode.Pd, r) {
		return '-'
	}
	return r
}

func lastOf(prefix netip.Prefix) netip.Addr {
	octets := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < len(octets)*8; bit++ {
		octets[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(octets)
	return last
}
