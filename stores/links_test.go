package stores_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAProgramLinksOnlyTheDriversOfItsStores(t *testing.T) {
	const redis, mongo, sqlite = "github.com/redis/", "go.mongodb.org/", "modernc.org/"
	for packages, wanted := range map[string]string{
		". ./once/... ./store/memstore ./store/esstore ./esdoc": "",
		"./store/redisstore ./store/redlock":                    redis,
		"./store/mongostore ./mongodoc":                         mongo,
		"./store/sqlitestore":                                   sqlite,
	} {
		list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps"}, strings.Fields(packages)...)...)
		list.Dir = ".."
		linked, err := list.CombinedOutput()
		require.NoError(t, err, "%s", linked)
		for _, driver := range []string{redis, mongo, sqlite} {
			require.Equal(t, driver == wanted, strings.Contains(string(linked), driver), "%s and %s", packages, driver)
		}
	}
}
