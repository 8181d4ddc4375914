package client

import "time"

// SetPatience spares tests of giving up the full wait.
func (c *Client) SetPatience(d time.Duration) { c.patience = d }
