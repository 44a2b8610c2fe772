package source

// The names in data.config.site_reads for what a site's package reads of input.content.
const (
	ReadsContent = "content"
	// ReadsText is an item's text or command, ReadsFindings its imports or secrets, and ReadsDigests its sha256.
	ReadsText     = "content.text"
	ReadsFindings = "content.findings"
	ReadsDigests  = "content.sha256"
	// ReadsUnread marks a package that deals with unread items itself.
	ReadsUnread = "content.unread"
)
