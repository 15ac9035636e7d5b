"""One router for each resource. A route translates between HTTP and one or two calls of `shapedex.Library`."""
