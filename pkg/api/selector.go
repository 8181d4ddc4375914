package api

// Selector maps the name of a host label to what its value must satisfy.
type Selector map[string]Requirement

// Requirement tests one label. Every clause that is set must hold.
type Requirement struct {
	// In lists the acceptable values.
	In []string `json:"in,omitempty"`
	// Not lists values to avoid. A host without the label passes.
	Not []string `json:"not,omitempty"`
	// Exists demands that the label be present, or absent.
	Exists *bool `json:"exists,omitempty"`
	// The comparisons need a label whose value is a number.
	GT  *float64 `json:"gt,omitempty"`
	GTE *float64 `json:"gte,omitempty"`
	LT  *float64 `json:"lt,omitempty"`
	LTE *float64 `json:"lte,omitempty"`
}
