package sallyport_test

import data.sallyport
import data.sallyport.fixture

_npm(args) := fixture.changed({"command": {"calls": [{"program": "npm", "args": args}]}})

test_chooses_a_profile[title] if {
	some title, [given, name] in {
		"plain": [fixture.run, "default"],
		"docker door": [fixture.changed({"door": "docker"}), "standard"],
		"build": [_npm(["run", "build", "--silent"]), "build"],
		"no build": [_npm(["run", "lint"]), "default"],
		"named": [object.union(_npm(["ci"]), {"request": {"profile": "standard"}}), "standard"],
		"unknown": [fixture.changed({"request": {"profile": "huge"}}), "huge"],
		"workspace": [fixture.workspace({"door": "docker", "command": _npm(["ci"]).command}), "workspace"],
		"a run of its principal": [fixture.workspace({"action": "run"}), "default"],
		"named by its principal": [fixture.workspace({"request": {"profile": "standard"}}), "standard"],
		"resumed": [fixture.workspace({"resume": {"profile": "build"}}), "build"],
		"sandbox": [object.union(_npm(["ci"]), {"sandbox": {"profile": "default"}}), "default"],
	}
	sallyport.profile.name == name with input as given
}

test_build_is_only_for_those_who_may_have_it if {
	sallyport.profile.name == "default" with input as _npm(["ci"]) with data.config.defaults.profiles as ["default"]
}
