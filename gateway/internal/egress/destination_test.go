package egress

import (
	"strings"
	"testing"
)

func TestAddressesThatAreNotPublicAreNeverDialled(t *testing.T) {
	for _, address := range []string{
		"127.0.0.1", "0.0.0.0", "10.0.0.5", "172.16.0.1", "192.168.1.1", "100.64.0.1", "169.254.169.254", "168.63.129.16", "224.0.0.1",
		"::1", "::", "fe80::1", "fe80::1%eth0", "fd00:ec2::254", "::ffff:127.0.0.1", "64:ff9b::a00:5", "2002:a00:5::1",
	} {
		t.Run(address, func(t *testing.T) {
			r := newRig(t, "", func(r *rig) { r.addresses = []string{address} })
			for _, sent := range []string{connect("pkg.example.org:443"), get("http://pkg.example.org/")} {
				status, body := r.open().ask(sent)
				same(t, "status", "403 Forbidden (sallyport: egress.public_address)", status)
				if !strings.Contains(body, "egress.public_address: ") || strings.Contains(body, address) {
					t.Errorf("the body must name the rule and not the address: %q", body)
				}
			}
			r.expect([]string{"deny egress.public_address", "deny egress.public_address"})
		})
	}
}

func TestAnUnnamedHostIsDeniedWithoutALookUp(t *testing.T) {
	for _, sent := range []string{
		connect("secret.other.example:443"), connect("pkg.example.org:444"), connect("x.pkg.example.org:443"),
		connect("203.0.113.8:443"), get("http://secret.other.example/"), get("http://pkg.example.org@other.example/"),
	} {
		r := newRig(t, "", nil)
		status, _ := r.open().ask(sent)
		same(t, "status", "403 Forbidden (sallyport: egress.admitted_host)", status)
		r.expect([]string{"deny egress.admitted_host"})
		same(t, "look-ups", nil, r.lookups)
	}
}

func TestAnUnnamedHostIsNotLookedUpWhenPolicyOnlyWarns(t *testing.T) {
	r := newRig(t, "", func(r *rig) { r.policy = loadPolicy(t, siteData+"\nmodes: {egress.admitted_host: warn}") })
	status, _ := r.open().ask(connect("secret.other.example:443"))
	same(t, "status", "403 Forbidden (sallyport: egress_not_admitted)", status)
	r.expect([]string{"refuse egress_not_admitted"})
	same(t, "look-ups", nil, r.lookups)
}

func TestEachAddressThatIsTriedHasItsOwnDecision(t *testing.T) {
	const six = "2001:db8::7"
	for name, c := range map[string]struct {
		addresses, records, dials []string
		status                    string
	}{
		"the second answers": {
			[]string{six, public}, []string{"allow " + public, "failed egress_unreachable", "allow " + six, "done"},
			[]string{public + ":80", "[" + six + "]:80"}, "200 OK",
		},
		"the second is private": {
			[]string{public, "10.0.0.5", "203.0.113.8"}, []string{"allow " + public, "failed egress_unreachable", "deny egress.public_address"},
			[]string{public + ":80"}, "403 Forbidden (sallyport: egress.public_address)",
		},
		"none answers": {
			[]string{public}, []string{"allow " + public, "failed egress_unreachable"}, []string{public + ":80"}, "502 Bad Gateway (sallyport: egress_unreachable)",
		},
		"there is none": {nil, []string{"refuse egress_unresolved"}, nil, "502 Bad Gateway (sallyport: egress_unresolved)"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mirror(t), func(r *rig) { r.addresses, r.dead = c.addresses, []string{public} })
			status, _ := r.open().ask(get("http://pkg.example.org/"))
			same(t, "status", c.status, status)
			r.expect(c.records, c.dials...)
			same(t, "look-ups", []string{"pkg.example.org."}, r.lookups)
		})
	}
}

func TestAConfiguredAddressIsStillChecked(t *testing.T) {
	r := newRig(t, "", func(r *rig) { r.settings.Hosts = map[string]string{"PKG.example.org.": "10.0.0.5"} })
	r.open().ask(connect("pkg.example.org:443"))
	r.expect([]string{"deny egress.public_address"})
	same(t, "look-ups", nil, r.lookups)
}
