package sallyport.terms_test

import data.sallyport.fixture
import data.sallyport.terms

test_the_name_wins_over_labels_and_labels_over_defaults if {
	own := terms.own with input as fixture.changed({"principal": {"labels": {"a": "1", "b": "2", "c": "3"}}})
		with data.config.labels as {"a=1": {"rate": 1, "burst": 1, "containers": 1}, "b=2": {"rate": 2, "burst": 2}}
		with data.config.principals as {"coder": {"rate": 3, "ceilings": {"pids": 4}}}

	[own.rate, own.burst, own.containers, own.ceilings.pids, own.ceilings.millicores] == [3, 1, 1, 4, 2000]
}

_loose := {
	"ceilings": {"pids": 9, "millicores": 900},
	"strict": false,
	"uploads": "digest",
	"isolation": "container",
	"profile": "build",
	"profiles": ["*"],
	"mounts": ["/a", "/b"],
	"egress": ["*.example.org:443", "only.example:443"],
	"private_addresses": ["10.0.0.0/8", "192.168.0.0/16"],
}

_tight := {
	"ceilings": {"pids": 5},
	"strict": true,
	"uploads": "full",
	"isolation": "gvisor",
	"profile": "standard",
	"profiles": ["standard", "build"],
	"mounts": ["/b", "/c"],
	"egress": ["*.a.example.org:443", "b.example.org:443", "b.example.org:80", "badexample.org:443"],
	"private_addresses": ["10.1.0.0/16", "fd00::/8"],
}

test_the_stricter_label_wins_in_either_order if {
	every labels in [{"a=1": _loose, "b=2": _tight}, {"a=1": _tight, "b=2": _loose}] {
		own := terms.own with input as fixture.changed({"principal": {"labels": {"a": "1", "b": "2"}}})
			with data.config.labels as labels
			with data.config.defaults as {}

		own == object.union(_tight, {
			"ceilings": {"pids": 5, "millicores": 900},
			"profiles": ["build", "standard"],
			"mounts": ["/b"],
			"egress": ["*.a.example.org:443", "b.example.org:443"],
			"private_addresses": ["10.1.0.0/16"],
		})
	}
}

test_a_principals_profile_wins_over_the_doors if {
	terms.fallback == "build" with input as fixture.changed({"door": "docker"})
		with data.config.defaults.profile as "build"
}

test_a_profile_is_lowered_to_the_ceilings if {
	terms.limits("build").pids == 20 with input as fixture.run with data.config.defaults.ceilings.pids as 20
}

test_the_default_tier_is_the_strongest_that_applies if {
	terms.default_isolation("default") == "gvisor" with input as fixture.changed({"host": {"isolation": "gvisor"}})
	terms.default_isolation("default") == "microvm" with input as fixture.run
		with data.config.defaults.isolation as "microvm"
}

test_the_allowance_has_the_usable_profiles if {
	allowance := terms.allowance with input as fixture.run with data.config.defaults.profiles as ["standard"]
	allowance.profile == "standard"
	object.keys(allowance.profiles) == {"standard"}
}

test_there_is_a_fallback_even_with_no_usable_profile if {
	terms.fallback == "default" with input as fixture.run with data.config.defaults.profiles as []
}

test_one_label_sets_its_terms_as_written if {
	terms.own.profiles == ["standard", "build"] with input as fixture.changed({"principal": {"labels": {"a": "1"}}})
		with data.config.labels as {"a=1": _tight}
}

test_the_allowance_has_the_least_tier_that_data_sets if {
	terms.allowance.isolation == "" with input as fixture.run
	terms.allowance.isolation == "gvisor" with input as fixture.run with data.config.base.isolation as "gvisor"
}

test_a_star_leaves_out_workspace_and_root if {
	terms.profiles == {"default", "standard"} with input as fixture.run
		with data.config.profiles.build.root as true
		with data.config.profiles.workspace.root as false
}

test_labels_combine_with_the_workspace_label[title] if {
	some title, [a, b, profiles] in {
		"other terms": [{"rate": 1}, {}, {"default", "standard", "build", "workspace"}],
		"a list": [{"profiles": ["standard"]}, {}, {"standard", "workspace"}],
		"withdrawn": [{"workspace": false}, {}, {"default", "standard", "build"}],
		"named by all": [{"workspace": false, "profiles": ["workspace"]}, {"profiles": ["*", "workspace"]}, {"workspace"}],
		"named by one": [{"workspace": false, "profiles": ["workspace", "build"]}, {"profiles": ["*"]}, {"build"}],
	}
	terms.profiles == profiles with input as fixture.workspace({"principal": {"labels": {"a": "1", "b": "1"}}})
		with data.config.labels["a=1"] as a
		with data.config.labels["b=1"] as b
}

test_a_disk_quota_is_stricter_than_the_default_share if {
	terms.own.disk_bytes == 5 with input as fixture.changed({"principal": {"labels": {"a": "1", "b": "1"}}})
		with data.config.labels as {"a=1": {"disk_bytes": 0}, "b=1": {"disk_bytes": 5}}
}
