package bounds

import (
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestApplyAgreesWithExactArithmetic(t *testing.T) {
	edges := []int64{math.MinInt64, math.MinInt64 + 1, -2, -1, 0, 1, 2, math.MaxInt64 - 1, math.MaxInt64}
	for _, value := range edges {
		for _, limit := range edges {
			for _, delta := range edges[1:] {
				if delta == 0 {
					continue
				}
				exact := new(big.Int).Add(big.NewInt(value), big.NewInt(delta))
				next, err := Step{delta, limit}.Apply("n", value)
				switch beyond := exact.Cmp(big.NewInt(limit)); {
				case delta < 0 && beyond < 0:
					require.ErrorIs(t, err, ErrInsufficient)
					require.Equal(t, value, next)
				case delta > 0 && beyond > 0:
					require.ErrorIs(t, err, ErrOverLimit)
					require.Equal(t, value, next)
				default:
					require.NoError(t, err)
					require.Equal(t, exact.Int64(), next)
				}
			}
		}
	}
}
