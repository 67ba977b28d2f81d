package mongodoc

import (
	"context"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
)

// Modify applies update operators such as $set and $push to a document, and raises its
// version. It has no guard of its own; it is meant for use with [Fenced].
func (c *Collection) Modify(ctx context.Context, id, update any, opts ...Option) error {
	r, err := c.request(id, 0, opts)
	if err != nil {
		return err
	}
	operators, err := c.withBump(update)
	if err != nil {
		return err
	}
	ctx, report := c.watch.Start(ctx, observe.Document, "modify", r.id.key)
	defer report.End()
	matched, err := c.updateOne(ctx, c.admitted(r, r.id.filter()), r.fence.stamp(operators))
	if err != nil || matched {
		return c.named(r.id, report.Result(err))
	}
	if _, err = c.read(ctx, r, doc(c.field, 1)); err == nil {
		err = turnlock.ErrNotFound // it has been created since
	}
	return c.named(r.id, report.Result(err))
}

// withBump checks a caller's update operators, and adds the raising of the version.
func (c *Collection) withBump(update any) (bson.D, error) {
	value, err := c.codec.value(update)
	if err != nil {
		return nil, err
	}
	var out bson.D
	for name, operand := range elementsOf(value) {
		if !strings.HasPrefix(name, "$") || operand.Type != bson.TypeEmbeddedDocument {
			return nil, invalid("an update is a document of operators such as $set, and %q is not one", name)
		}
		for path, argument := range elementsOf(operand) {
			if err := c.checkRoot(path); err != nil {
				return nil, err
			}
			if target, ok := argument.StringValueOK(); ok && name == "$rename" {
				if err := c.checkRoot(target); err != nil {
					return nil, err
				}
			}
			out = withOperator(out, name, bson.E{Key: path, Value: argument})
		}
	}
	if len(out) == 0 {
		return nil, invalid("the update is empty, or is not a document of operators such as $set")
	}
	return withOperator(out, "$inc", c.bump()), nil
}
