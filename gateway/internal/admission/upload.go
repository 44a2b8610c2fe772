package admission

// Upload is the body of a put.
type Upload struct{}
