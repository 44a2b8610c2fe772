# Rules read this as data.scans.
max_age: 168h
severities: [CRITICAL, HIGH]
# Vulnerabilities that were reviewed, and may stay.
accepted: [CVE-2027-0002]
# Repositories that need no scan. This one has the gateway's own sandbox image.
exempt: [sallyport.local/sandbox]
