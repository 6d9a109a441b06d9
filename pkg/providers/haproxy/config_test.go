package haproxy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mooring-nlb/mooring/internal/agent/api"
)

func TestConfigSpellings(t *testing.T) {
	const want = "[10.0.1.20 10.0.1.21 10.0.1.22 10.0.1.23]"
	for _, text := range []string{
		"pools: [{name: lan, addresses: [10.0.1.20-10.0.1.23]}]",
		"pools: [{name: ' LAN ', addresses: 10.0.1.20/30, scheme: Internal}]",
		"pools: [{name: lan, addresses: '10.0.1.20 – 10.0.1.22, 10.0.1.23,'}]",
		"\ufeff---\r\npools:\r\n- name: lan\r\n  addresses: |\r\n    10.0.1.20/31\r\n    10.0.1.22/31\r\n---\r\n",
		`{"pools": [{"name": "lan", "addresses": ["10.0.1.20/30"]}]}`,
	} {
		all, err := readConfig(strings.NewReader(text))
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := fmt.Sprint(slices.Collect(all.addresses(ipv4))); got != want || all.named("lan") == nil {
			t.Errorf("%q gives %v with %s", text, all, got)
		}
	}
}

func TestNetworksLeaveOutTheirEnds(t *testing.T) {
	all, err := readConfig(strings.NewReader("pools: [{name: a, addresses: [10.0.0.0/23, 10.0.5.255-10.0.6.0]}]"))
	if err != nil {
		t.Fatal(err)
	}
	if n := len(slices.Collect(all.addresses(ipv4))); n != 2*254+2 || all.offering(ip("10.0.0.255")) != nil {
		t.Errorf("the pool has %d addresses", n)
	}
}

var badConfigs = map[string][]string{
	"":                                   {"no pools"},
	"[Global]\nZone = a":                 {"it should look like"},
	"pools: [{name: a, adresses: [x]}]":  {`unknown field "adresses"`},
	"pools: [{name: a, name: b}]":        {"already set"},
	"pools: [{name: a, addresses: [1]}]": {"not a list of strings"},
	"pools: [{addresses: [10.0.0.5/24, 10.0.0.9-10.0.0.1, 10.0.0.1-9, '10.0.0.1-2001:db8::1'], scheme: dmz}]": {
		"needs a name", "write 10.0.0.0/24", "ends before it starts", `"10.0.0.1-9": not an address`, "mixes IPv4 and IPv6", `"dmz"`,
	},
	"pools: [{name: a, addresses: [126.0.0.1-128.0.0.1, 'fe80::1', '2001:db8::1%a b', 0.0.0.0/0]}]": {
		`128.0.0.1": it includes`, `"fe80::1": it includes`, `%a b": it includes`, `/0": it includes`,
	},
	"pools: [{name: a, addresses: [10.0.0.0/16]}, {name: A, addresses: [10.0.1.1, 10.0.2.1]}]": {
		"the same name", "10.0.1.1 in pool", "10.0.2.1 in pool",
	},
	"pools: [{name: a, addresses: 10.0.0.1, namespaces: []}, {name: b, namespaces: 'x/y'}]": {"namespaces is empty", `"x/y"`, "no addresses"},
	"pools: [{name: a, addresses: 10.0.0.1}]\n---\npools: [{name: b, addresses: 10.0.0.2}]": {"several YAML documents"},
}

func TestConfigErrors(t *testing.T) {
	check := func(text string, wants ...string) {
		_, err := readConfig(strings.NewReader(text))
		for _, want := range wants {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.100q gives the error %v, want one with %q", text, err, want)
			}
		}
	}
	for text, wants := range badConfigs {
		check(text, wants...)
	}
	check(testPools+strings.Repeat("#", maxConfigBytes), "limit of 256 KiB")
	if _, err := readConfig(nil); err == nil || !strings.Contains(err.Error(), "--cloud-config") {
		t.Errorf("no file gives the error %v", err)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(testPools)
	for text := range badConfigs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		all, _ := readConfig(strings.NewReader(text))
		for _, p := range all {
			for _, family := range families {
				n := 0
				for ip := range (pools{p}).addresses(family) {
					if named, err := api.ParseName(api.NameOf(ip)); err != nil || named != ip || len(all.where(func(p *pool) bool { return p.offers(ip) })) != 1 {
						t.Fatalf("%s cannot be recorded (%v), or is in several pools", ip, err)
					}
					if n++; n == 300 {
						break
					}
				}
			}
		}
	})
}
