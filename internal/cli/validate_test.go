package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/mooring-nlb/mooring/tests/env/harness"
)

type validation struct {
	Valid    bool
	Checked  int
	Problems []struct {
		File, Service, Severity, Key string
		Line                         int
	}
}

func TestValidateGivesEveryProblemWithItsLine(t *testing.T) {
	isolate(t, "")
	text, err := os.ReadFile("testdata/faulty.yaml")
	harness.Check(t, err)
	windows := strings.ReplaceAll(string(text), "\n", "\r\n")
	powerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	harness.Check(t, err)
	want := []string{
		"15 dev/web doubt mooring.nlb/adresses",
		"16 dev/web refusal mooring.nlb/targets",
		"17 dev/web refusal service.beta.kubernetes.io/aws-load-balancer-internal",
		"20 dev/web refusal spec.loadBalancerSourceRange",
		"24 dev/web refusal spec.ports[1].protokol",
		"27  refusal ",
		"41 shop/api refusal spec.loadBalancerSourceRanges",
	}
	for name, input := range map[string]string{"plain": string(text), "Notepad": "\uFEFF" + windows, "PowerShell": powerShell} {
		var result validation
		mooring(t, input, "validate", "-f", "-", "-n", "dev", "-o", "json").expect(1).decode(&result)
		var got []string
		for _, problem := range result.Problems {
			got = append(got, fmt.Sprint(problem.Line, " ", problem.Service, " ", problem.Severity, " ", problem.Key))
		}
		if !slices.Equal(got, want) || result.Valid || result.Checked != 2 {
			t.Errorf("%s: checked %d, and got:\n%s", name, result.Checked, strings.Join(got, "\n"))
		}
	}
	mooring(t, "", "validate", "-f", "testdata").expect(1,
		`testdata/faulty.yaml:15: default/web: refused if new: mooring.nlb/adresses="10.0.1.10": `, "2 Services checked, 7 problems\n")
}

const jsonService = `{
	"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"},
	"spec": {"type": "LoadBalancer",
		"ports": [{"port": 53, "protocol": "UDP"}]}
}
`

func TestValidateReadsJSON(t *testing.T) {
	isolate(t, "")
	bare := strings.Replace(jsonService, `"apiVersion": "v1", "kind": "Service", `, "", 1)
	for _, input := range []string{
		jsonService + jsonService,
		"[" + jsonService + "," + jsonService + "]",
		`{"apiVersion": "v1", "kind": "ServiceList", "items": [` + bare + "," + bare + "]}",
	} {
		mooring(t, input, "validate", "-f", "-").expect(0, "2 Services checked, 0 problems")
		mooring(t, input, "validate", "-f", "-", "--cloud-provider", "haproxy").expect(1, "stdin:4: ", "stdin:9: ", "does not support UDP")
	}
}

func TestValidateCatchesWhatWouldPassUnseen(t *testing.T) {
	isolate(t, "")
	const head = "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\n"
	const spec = "spec:\n  type: LoadBalancer\n  ports: [{port: 80}]\n"
	for _, test := range []struct {
		input string
		code  int
		says  string
	}{
		{head + "spec:\n  type: Loadbalancer\n", 1, `stdin:6: default/web: refused: spec.type="Loadbalancer"`},
		{head + spec + "  externalTrafficPolicy: local\n", 1, "stdin:8: "},
		{head + "spec:\n  ports: [{port: eighty}]\n", 1, "stdin:6: default/web: refused: spec.ports"},
		{head + "  annotation: {}\n" + spec, 1, "stdin:5: default/web: refused: metadata.annotation: a Service has no such field"},
		{head + "  annotations:\n    mooring.nlb/subnets: [a, b]\n" + spec, 1, "stdin:6: default/web: refused: mooring.nlb/subnets: "},
		{head + "  annotations:\n    a: x\n    a: z\n" + spec, 1, "stdin:7: default/web: warning: a: the key is written twice"},
		{head + spec + head + spec, 1, "written twice"},
		{strings.Replace(head, "Service", "service", 1) + spec, 1, "write apiVersion: v1 and kind: Service"},
		{strings.Replace(head, "Service", "Servcie", 1) + spec, 1, "write apiVersion: v1 and kind: Service"},
		{strings.Replace(head, "v1", "core/v1", 1) + spec, 1, "write apiVersion: v1 and kind: Service"},
		{head + "  labels:\n    {{- include \"labels\" . }}\n", 1, "render it first"},
		{head + spec + "  loadBalancerClass: public\n", 0, `stdin:8: default/web: note: spec.loadBalancerClass="public": not checked`},
		{head + "  annotations: {mooring.nlb/scheme: internal}\n", 0, "no effect unless the type is LoadBalancer"},
	} {
		mooring(t, test.input, "validate", "-f", "-").expect(test.code, test.says)
	}
}

func TestStrictValidationFailsOnWhatWasNotChecked(t *testing.T) {
	isolate(t, "")
	t.Setenv("MOORING_CONFIG", writeFile(t, "classes.yaml", "classes: {public: {}}"))
	const service = "{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {%s}}, spec: {type: LoadBalancer, loadBalancerClass: %s, ports: [{port: 80}]}}"
	for _, test := range []struct {
		annotation, class string
		plain, strict     int
	}{
		{"", "public", 0, 0},
		{"", "pubic", 0, 1},
		{"service.beta.kubernetes.io/aws-load-balancer-connection-idle-timeout: '60'", "public", 0, 1},
		{"mooring.nlb/favourite-colour: blue", "public", 1, 1},
	} {
		input := "---\n" + fmt.Sprintf(service, test.annotation, test.class)
		mooring(t, input, "validate", "-f", "-").expect(test.plain, fmt.Sprint(test.plain, " problem"))
		mooring(t, input, "validate", "--strict", "-f", "-").expect(test.strict, fmt.Sprint(test.strict, " problem"))
	}
}

func TestNothingFromAManifestActsOnTheTerminal(t *testing.T) {
	isolate(t, "")
	const manifest = `{"apiVersion": "v1", "kind": "Service",
		"metadata": {"name": "web\u001b[2J", "annotations": {"mooring.nlb/sch\u009b31m\u202eeme": "x"}},
		"spec": {"type": "LoadBalancer", "ports": [{"port": 80}], "bad\u001b[1A": 1}}`
	mooring(t, manifest, "validate", "-f", "-").expect(1, `web\x1b[2J`, `sch\u009b31m\u202eeme`).omits("\x1b", "\u009b", "\u202e")
	mooring(t, manifest, "plan", "-f", "-").expect(2, `bad\x1b[1A`).omits("\x1b")
}

func TestValidateAppliesClassesAcrossAFolder(t *testing.T) {
	isolate(t, "")
	config := writeFile(t, "classes.yaml", "classes: {static: {limits: {scheme: internal, addresses: 10.0.1.0/24}}}")
	folder := t.TempDir()
	for name, address := range map[string]string{"a.yaml": "10.0.1.9", "sub/b.YML": "10.0.1.9", "sub/c.yaml": "10.0.2.9", ".git/d.yaml": "x", "e.txt": "x"} {
		path := filepath.Join(folder, name)
		harness.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		harness.Check(t, os.WriteFile(path, fmt.Appendf(nil, "apiVersion: v1\nkind: Service\nmetadata: {name: %c}\n"+
			"spec: {type: LoadBalancer, loadBalancerClass: static, loadBalancerIP: %s, ports: [{port: 80}]}", filepath.Base(name)[0], address), 0o600))
	}
	t.Setenv("MOORING_CONFIG", config)
	mooring(t, "", "validate", "-f", folder).expect(1, "3 Services checked, 1 problem\n",
		"b.YML:4: default/b: note: ", "a.yaml:1) also asks for 10.0.1.9", "c.yaml:4: default/c: refused: ", "does not allow the address 10.0.2.9")
}

func TestValidateChecksWhatAGatewayPassesToItsService(t *testing.T) {
	isolate(t, "")
	const gateway = `apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  listeners: [{name: a, protocol: HTTPS, port: 443}, {name: b, protocol: HTTPS, port: 443}]
  infrastructure:
    annotations:
      mooring.nlb/healthcheck-port: status-port
      service.beta.kubernetes.io/aws-load-balancer-proxy-protocol-per-target-group: https-443
      mooring.nlb/scheme: internal
`
	mooring(t, gateway, "validate", "--strict", "-f", "-").expect(0, "1 Service checked, 0 problems")
	mooring(t, strings.Replace(gateway, "internal", "intrnal", 1)+"      mooring.nlb/adresses: 10.0.1.22\n      mooring.nlb/retain: true\n", "validate", "-f", "-").
		expect(1, `stdin:10: default/edge: refused: mooring.nlb/scheme="intrnal"`, "stdin:11: ", "write mooring.nlb/addresses", "stdin:12: ", "put it in quotes", "3 problems")
	for slip, want := range map[string]string{`mooring.nlb/healthcheck-port: "80800"`: "neither a port number", "moring.nlb/healthcheck-port: status": "write mooring.nlb/healthcheck-port"} {
		mooring(t, strings.Replace(gateway, "mooring.nlb/healthcheck-port: status-port", slip, 1), "validate", "-f", "-").expect(1, want, "1 problem")
	}
}

func TestValidateSaysWhereLocalDoesNotShowTheClient(t *testing.T) {
	isolate(t, "")
	const service = `{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {mooring.nlb/proxy-protocol: "%t"}},
  spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 80}]}}`
	const note = "not the client's"
	for _, provider := range []string{"haproxy", "ionos"} {
		mooring(t, fmt.Sprintf(service, false), "validate", "--cloud-provider", provider, "-f", "-").expect(0, note)
		mooring(t, fmt.Sprintf(service, true), "validate", "--cloud-provider", provider, "-f", "-").expect(0).omits(note)
	}
	mooring(t, fmt.Sprintf(service, false), "validate", "-f", "-").expect(0).omits(note)
}
