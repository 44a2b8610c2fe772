package sallyport.lib

import data.sallyport.patch
import data.sallyport.terms

least_memory := 6291456

# Below its floor a limit means "unlimited" to the engine, or is too small for anything to start.
_limits := {
	"memory_bytes": {"field": "/limits/memory", "what": "memory", "floor": least_memory},
	"swap_bytes": {"field": "/limits/swap", "what": "swap", "floor": 0},
	"millicores": {"field": "/limits/cpus", "what": "CPU", "floor": 10},
	"pids": {"field": "/limits/pids", "what": "process", "floor": 1},
	"disk_bytes": {"field": "/limits/disk", "what": "disk", "floor": 16777216},
	"cpu_time_ms": {"field": "/limits/cpu_time", "what": "CPU time", "floor": 1},
	"timeout_ms": {"field": "/limits/timeout", "what": "wall time", "floor": 1},
	"open_files": {"field": "/limits/open_files", "what": "open file", "floor": 8},
	"ttl_ms": {"field": "/ttl", "what": "lifetime", "floor": 1},
}

_values := object.union(input.spec.container.limits, input.spec.program.limits)

in_range(key) if {
	value := _values[key]
	value >= _limits[key].floor
	value <= terms.own.ceilings[key]
}

# A main or background process may live as long as its sandbox, so the rule on the ttl bounds the times left unset.
bound_by_ttl(key) if {
	_long_lived
	not input.request.limits[key]
}

_long_lived if input.request.main == true

_long_lived if {
	input.request.background == true
	in_sandbox
}

# The nearest allowed value: the ceiling for too much, and otherwise the profile's.
allowed_value(key) := terms.own.ceilings[key] if {
	_values[key] > terms.own.ceilings[key]
} else := terms.limits(input.profile)[key]

# A finding about one limit that is out of range.
limit(key) := {
	"field": _limits[key].field,
	"message": _limit_message(key),
	"hint": sprintf("ask for %v, or leave it to the profile", [spelled(key, allowed_value(key))]),
	"fix": [patch.change(_limits[key].field, spelled(key, allowed_value(key))) | input.request.limits[key]],
}

_limit_message(key) := sprintf("the %s limit %v is above the ceiling of %v", [
	_limits[key].what,
	spelled(key, _values[key]),
	spelled(key, terms.own.ceilings[key]),
]) if {
	_values[key] > terms.own.ceilings[key]
} else := sprintf("the %s limit must be set, and at least %v", [_limits[key].what, spelled(key, _limits[key].floor)])

# A quantity as the REST request writes it.
spelled(key, value) := sprintf("%dMiB", [value / 1048576]) if {
	endswith(key, "_bytes")
	value > 0
	value % 1048576 == 0
} else := sprintf("%ds", [value / 1000]) if {
	endswith(key, "_ms")
	value % 1000 == 0
} else := sprintf("%dms", [value]) if {
	endswith(key, "_ms")
} else := value / 1000 if {
	key == "millicores"
} else := value
