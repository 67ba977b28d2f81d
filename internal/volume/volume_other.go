//go:build !linux && !darwin && !windows

package volume

func at(string) (Volume, error) { return Volume{}, nil }
