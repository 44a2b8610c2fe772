package sallyport.site.imported

import input.command

deny contains "args" if { every call in command.calls { call.args == ["-l"] } }
