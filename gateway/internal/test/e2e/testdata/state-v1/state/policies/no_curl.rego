package sallyport.site.no_curl

deny contains "curl is not allowed" if "curl" in input.command.programs
