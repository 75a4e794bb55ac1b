//go:build !race

package nonblock

func noteTraffic() {}
