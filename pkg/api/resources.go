package api

// The resources that Billet knows by name. Any other name counts whole units.
const (
	CPU    = "cpu"
	Memory = "memory"
	GPU    = "gpu"
)

// Core and Device are one CPU and one GPU, in the thousandths that count them.
const (
	Core   Quantity = 1000
	Device Quantity = 1000
)

// Quantity is an amount of one resource: thousandths for cpu and gpu, bytes for
// memory, and whole units for the rest.
type Quantity int64

// Resources maps the names of resources to amounts.
//
// In JSON and MessagePack an amount is written as a plain number of cores,
// devices, bytes or units, and read from that or from text such as "4Gi".
type Resources map[string]Quantity
