package sallyport.terms

# METADATA
# description: >-
#   The request rules in force, as one {host, allow} for each list that has any for a host pattern. Those of the
#   principal's name replace its labels', and those replace the defaults', but only for the very same pattern.
#   So neither a plain entry in egress nor another pattern lifts a rule.
request_rules := sort(_chosen_rules | _except(_default_rules, _chosen_rules))

_chosen_rules := _own_rules | _except(_label_rules, _own_rules)

_own_rules contains rules if some rules in data.config.principals[input.principal.name].request_rules

_label_rules contains rules if {
	some label in _labels
	some rules in data.config.labels[label].request_rules
}

_default_rules contains rules if some rules in data.config.defaults.request_rules

_except(lower_level, higher_level) := {rules |
	some rules in lower_level
	not rules.host in {other.host | some other in higher_level}
}
