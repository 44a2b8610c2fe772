package sallyport.site.whole

deny contains "env" if { doc := input; doc.spec.program.env[_] in data.config.site.secrets }
