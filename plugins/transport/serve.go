package transport

// Serve runs the program until the gateway ends it.
func Serve(p Plugin) {
	panic("transport " + p.Name + ": the control service is not built yet")
}
