package redisstore

// HashOf returns the name of the hash that has a key in a Cluster.
func HashOf(prefix, key string) string {
	hashes, _ := hashNames(prefix, true)
	return hashes[(&Store{hashes: hashes}).bucket(key)][0]
}
