package turnlock

// Owner returns the label that the client's holders and waiters have by default.
func (c *Client) Owner() string { return c.defaults.owner }
