package esstore_test

import (
	"testing"

	"github.com/turnlock/turnlock/internal/doctor"
	"github.com/turnlock/turnlock/internal/doctor/doctortest"
	"github.com/turnlock/turnlock/internal/estest"
)

func TestDoctor(t *testing.T) {
	cluster := estest.Shared(t)
	name := cluster.Name(t)
	url := cluster.URL + "?index=" + name
	set := func(settings string) { cluster.Do(t, "PUT", "/"+name+"-records/_settings", settings) }

	doctortest.Expect(t, url, doctor.OK, "ok version: OpenSearch", "ok persistence: ", "ok replicas: ", "ok lock: ")
	set(`{"auto_expand_replicas": false, "number_of_replicas": 1, "write.wait_for_active_shards": 1}`)
	doctortest.Expect(t, url, doctor.Warning, "warning replicas: .*not ready")
	set(`{"blocks.write": true}`)
	doctortest.Expect(t, url, doctor.Failed, "failed lock: .*remove any write block")
	set(`{"translog.durability": "async"}`)
	doctortest.Expect(t, url, doctor.Unsafe, `unsafe set-up: .*translog.*\] set it to "request"`, "ok version: ")
}
