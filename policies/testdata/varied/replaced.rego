package sallyport.site.replaced

deny contains "with" if count(data.sallyport.rules.quota.containers.deny) == 0 with input.usage.containers as 99

deny contains $"late for {input.door}" if late(2028)

late(year) := false if { input.version == 0 } else := true if startswith(input.time, format_int(year, 10))
