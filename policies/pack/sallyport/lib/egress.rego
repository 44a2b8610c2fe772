package sallyport.lib

import data.sallyport.terms

# The request rules that are for the host of the connection.
connection_rules contains rules if {
	some rules in terms.request_rules
	some format in {"%s:%d", "[%s]:%d"}
	_covers(rules.host, lower(sprintf(format, [input.connection.host, input.connection.port])))
}

_covers(pattern, destination) if pattern == destination

_covers(pattern, destination) if {
	startswith(pattern, "*.")
	endswith(destination, trim_prefix(pattern, "*"))
}
