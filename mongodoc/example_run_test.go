package mongodoc_test

import (
	"io"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/mongodoc"
)

// collectionWith stands for mongodoc.New(db.Collection(name), mongodoc.Config{}), on a
// collection with these documents.
var collectionWith func(docs ...any) *mongodoc.Collection

// The examples need a server, which only a test can start or skip without. Their "Prints"
// comments are checked here.
func TestExamplesPrintWhatTheySay(t *testing.T) {
	collectionWith = func(docs ...any) *mongodoc.Collection { return mongodoc.NewForTest(t, docs...) }
	collectionWith()
	source, err := os.ReadFile("example_test.go")
	require.NoError(t, err)
	var want string
	for _, comment := range regexp.MustCompile(`(?s)// Prints:\r?\n(.*?)}`).FindAllSubmatch(source, -1) {
		want += regexp.MustCompile(`\t// |\r`).ReplaceAllString(string(comment[1]), "")
	}

	printed, pipe, err := os.Pipe()
	require.NoError(t, err)
	defer printed.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = pipe
	for _, example := range []func(){
		ExampleCollection_Take, ExampleCollection_Add, ExampleTransition, ExampleCollection_AddToSet, ExampleCollection_Claim,
		ExampleUpdate, ExampleReplace, ExampleCounter, ExampleStock, ExampleFenced,
	} {
		example()
	}
	require.NoError(t, pipe.Close())
	got, err := io.ReadAll(printed)
	require.NoError(t, err)
	assert.Equal(t, want, string(got))
}
