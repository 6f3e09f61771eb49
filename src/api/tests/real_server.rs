//! Every protobuf field that is decoded, against the JSON of the same object from a real server.

mod workloads;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::api::client::{Api, Call};
use crate::api::frames::ListPart;
use crate::api::wire::messages::*;
use crate::api::wire::{self, Resource, message, text};
use crate::api::{paths, placement};
use crate::base::time::parse_rfc3339;
use crate::model::{Node, Operator, Pod, VolumeAttachment};
use crate::sim::seen::RunSpec;

use super::support::control_plane::{ControlPlane, MERGE, items};

const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";

struct Undecoded(Bytes);

impl Resource for Undecoded {
    const PLURAL: &'static str = "objects";

    fn decode(raw: Bytes) -> Result<Self, String> {
        Ok(Self(raw))
    }
}

/// An absent value would let a wrong field number pass.
#[track_caller]
fn same(decoded: &[u8], json: &Value) {
    assert_eq!(text(decoded), json.as_str().filter(|text| !text.is_empty()).unwrap());
}

#[track_caller]
fn same_time(decoded: Option<Time>, json: &Value) {
    assert_eq!(wire::time(decoded).unwrap(), parse_rfc3339(json.as_str().unwrap()).unwrap());
}

#[track_caller]
fn same_map(decoded: &[Pair], json: &Value) {
    assert_eq!(decoded.iter().map(|pair| (text(&pair.key), text(&pair.value))).collect::<Value>(), *json);
}

#[track_caller]
fn pairs<'a, T>(decoded: &'a [T], json: &'a Value) -> impl Iterator<Item = (&'a T, &'a Value)> {
    assert!(!decoded.is_empty() && decoded.len() == items(json).len());
    decoded.iter().zip(items(json))
}

fn same_conditions(decoded: &[Condition], json: &Value, third: &str) {
    for (condition, json) in pairs(decoded, json) {
        same(&condition.kind, &json["type"]);
        same(&condition.status, &json["status"]);
        same(&condition.reason, &json["reason"]);
        same_time(condition.heartbeat, &json[third]);
        same_time(condition.transition, &json["lastTransitionTime"]);
    }
}

struct Both {
    plane: ControlPlane,
    api: Api,
}

impl Both {
    fn read(&self, path: &str) -> (Bytes, Value) {
        (self.plane.runtime.block_on(self.api.object::<Undecoded>(Call::get(path))).unwrap().0, self.plane.get(path))
    }

    fn node(&self) {
        let taint = json!({"key": "k", "value": "v", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:01Z"});
        let ready = json!({"type": "Ready", "status": "False", "reason": "Why", "lastHeartbeatTime": "2020-01-01T00:00:02Z", "lastTransitionTime": "2020-01-01T00:00:03Z"});
        let metadata = json!({"name": "n", "labels": {"a": "b"}, "finalizers": ["a.example/b"], "annotations": {"nodepulse.io/release": "2020-01-01T00:00:03Z"}});
        self.plane.create(paths::NODES, json!({"metadata": metadata, "status": {"conditions": [ready], "nodeInfo": {"systemUUID": UUID}, "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}}, "addresses": [{"type": "InternalIP", "address": "fd00::1"}]}}));
        self.plane.patch(&paths::node("n"), MERGE, json!({"spec": {"unschedulable": true, "taints": [taint]}}));
        let (raw, json) = self.read(&paths::node("n"));
        let object: Object = message(raw.clone()).unwrap();
        let (maps, spec): (MetaMaps, NodeSpec) =
            (message(object.metadata.clone()).unwrap(), message(object.spec).unwrap());
        same_map(&maps.labels, &json["metadata"]["labels"]);
        same_map(&maps.annotations, &json["metadata"]["annotations"]);
        assert_eq!(spec.unschedulable, json["spec"]["unschedulable"]);
        let finalizers = message::<MetaFinalizers>(object.metadata.clone()).unwrap().finalizers;
        pairs(&finalizers, &json["metadata"]["finalizers"]).for_each(|(finalizer, json)| same(finalizer, json));
        let addresses = message::<NodeStatus>(object.status.clone()).unwrap().addresses;
        pairs(&addresses, &json["status"]["addresses"]).for_each(|(entry, json)| same(&entry.value, &json["address"]));
        for (taint, json) in pairs(&spec.taints, &json["spec"]["taints"]) {
            same(&taint.key, &json["key"]);
            same(&taint.value, &json["value"]);
            same(&taint.effect, &json["effect"]);
            same_time(taint.added, &json["timeAdded"]);
        }
        same_conditions(
            &message::<NodeStatus>(object.status).unwrap().conditions,
            &json["status"]["conditions"],
            "lastHeartbeatTime",
        );
        for (entry, json) in
            pairs(&message::<MetaManagers>(object.metadata).unwrap().managed_fields, &json["metadata"]["managedFields"])
        {
            same(&entry.manager, &json["manager"]);
            same_time(entry.time, &json["time"]);
            assert_eq!(serde_json::from_slice::<Value>(&entry.fields.as_ref().unwrap().raw).unwrap(), json["fieldsV1"]);
        }
        let node = Node::decode(raw).unwrap();
        assert_eq!(node.system_uuid.unwrap().to_string(), UUID);
        assert_eq!((&*node.internal_ips, node.kubelet_port), (&["fd00::1".parse().unwrap()][..], 10250));
        assert!(node.is_released() && node.uid.to_string() == json["metadata"]["uid"]);
    }

    fn pod(&self) {
        let tolerations = [("node.kubernetes.io/not-ready", 0), ("node.kubernetes.io/unreachable", -7)]
            .map(|(key, seconds)| json!({"key": key, "operator": "Equal", "value": "v", "effect": "NoExecute", "tolerationSeconds": seconds}));
        let spec = json!({"nodeName": "n", "tolerations": tolerations, "containers": [{"name": "c", "image": "i"}]});
        let (path, conditions) = (paths::pod("default", "p"), ["Ready", "PodScheduled", "DisruptionTarget"].map(|kind| {
            json!({"type": kind, "status": "True", "reason": "Why", "lastProbeTime": "2020-01-01T00:00:04Z", "lastTransitionTime": "2020-01-01T00:00:05Z"})
        }));
        self.plane.create(&paths::namespaced("default", "pods"), json!({"metadata": {"name": "p"}, "spec": spec}));
        self.plane.patch(
            &format!("{path}/status"),
            MERGE,
            json!({"status": {"phase": "Running", "conditions": conditions}}),
        );
        self.plane.send("DELETE", &path, "", &Value::Null);
        let (raw, json) = self.read(&path);
        let object: Object = message(raw.clone()).unwrap();
        let (meta, metadata): (Meta, _) = (message(object.metadata).unwrap(), &json["metadata"]);
        same(&meta.name, &metadata["name"]);
        same(&meta.namespace, &metadata["namespace"]);
        same(&meta.uid, &metadata["uid"]);
        same(&meta.resource_version, &metadata["resourceVersion"]);
        assert_eq!(meta.generation, metadata["generation"]);
        same_time(meta.created, &metadata["creationTimestamp"]);
        same_time(meta.deleted, &metadata["deletionTimestamp"]);
        let (spec, status): (PodSpec, PodStatus) =
            (message(object.spec.clone()).unwrap(), message(object.status).unwrap());
        same(&spec.node_name, &json["spec"]["nodeName"]);
        for (toleration, json) in pairs(&spec.tolerations, &json["spec"]["tolerations"]) {
            same(&toleration.key, &json["key"]);
            same(&toleration.operator, &json["operator"]);
            same(&toleration.value, &json["value"]);
            same(&toleration.effect, &json["effect"]);
            assert_eq!(toleration.seconds.unwrap(), json["tolerationSeconds"]);
        }
        for (container, json) in
            pairs(&message::<RunSpec>(object.spec).unwrap().containers, &json["spec"]["containers"])
        {
            same(container.name.as_bytes(), &json["name"]);
            same(container.image.as_bytes(), &json["image"]);
        }
        same(&status.phase, &json["status"]["phase"]);
        same_conditions(&status.conditions, &json["status"]["conditions"], "lastProbeTime");
        let pod = Pod::decode(raw).unwrap();
        assert!(pod.ready && pod.terminating && pod.disruption_target && !pod.disrupted_by_taint);
        assert_eq!(
            (pod.bound, &pod.tolerations[0].operator),
            (parse_rfc3339(json["metadata"]["creationTimestamp"].as_str().unwrap()), &Operator::Equal("v".into())),
            "a binding is never before the creation"
        );
    }

    /// A pod on the node `m`, whose spec has these further fields.
    fn add_pod(&self, metadata: Value, mut spec: Value) -> Pod {
        (spec["nodeName"], spec["containers"]) = (json!("m"), json!([{"name": "c", "image": "i"}]));
        let path = paths::pod("default", metadata["name"].as_str().unwrap());
        self.plane.create(&paths::namespaced("default", "pods"), json!({"metadata": metadata, "spec": spec}));
        Pod::decode(self.read(&path).0).unwrap()
    }

    fn volumes(&self) {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let sources = [
            ("awsElasticBlockStore", json!({"volumeID": "v"})),
            ("azureDisk", json!({"diskName": "v", "diskURI": "https://disks.example/v.vhd"})),
            ("cinder", json!({"volumeID": "v"})),
            ("fc", json!({"wwids": ["v"]})),
            ("gcePersistentDisk", json!({"pdName": "v"})),
            ("iscsi", json!({"targetPortal": "t", "iqn": "iqn.2001-04.com.example:v", "lun": 0})),
            ("portworxVolume", json!({"volumeID": "v"})),
            ("rbd", json!({"monitors": ["m"], "image": "v"})),
            ("vsphereVolume", json!({"volumePath": "v"})),
            ("persistentVolumeClaim", json!({"claimName": "v"})),
            ("ephemeral", json!({"volumeClaimTemplate": {"spec": claim}})),
            ("emptyDir", json!({})),
        ];
        for (kind, source) in sources {
            let pod =
                self.add_pod(json!({"name": kind.to_lowercase()}), json!({"volumes": [{"name": "v", kind: source}]}));
            assert_eq!((pod.has_storage, pod.mirror), (kind != "emptyDir", false), "{kind}");
        }
        assert!(
            self.add_pod(json!({"name": "static", "annotations": {"kubernetes.io/config.mirror": "x"}}), json!({}))
                .mirror
        );
        let spec = json!({"attacher": "a.example", "nodeName": "m", "source": {"persistentVolumeName": "data"}});
        self.plane.create(paths::VOLUME_ATTACHMENTS, json!({"metadata": {"name": "a"}, "spec": spec}));
        let attachment = VolumeAttachment::decode(self.read(&format!("{}/a", paths::VOLUME_ATTACHMENTS)).0).unwrap();
        assert_eq!(attachment, VolumeAttachment { node: "m".into(), volume: Some("data".into()) });
    }

    /// The node `n` has the labels `a=b` and the taint `k=v:NoExecute`.
    fn placements(&self) {
        let only = |kind: &str, key: &str, value: &str| json!({"nodeSelectorTerms": [{kind: [{"key": key, "operator": "In", "values": [value]}]}]});
        let disk = json!({"csi": {"driver": "a.example", "volumeHandle": "v"}});
        let local = |value| json!({"local": {"path": "/d"}, "nodeAffinity": {"required": only("matchExpressions", "a", value)}});
        let by_name = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": only("matchFields", "metadata.name", "m")}}});
        let cases = [
            ("disk", "ReadWriteOnce", disk.clone(), json!({}), (true, true)),
            ("one-pod", "ReadWriteOncePod", disk.clone(), json!({}), (true, true)),
            ("shared", "ReadWriteMany", disk.clone(), json!({}), (false, true)),
            ("zonal", "ReadWriteOnce", local("b"), json!({}), (true, true)),
            ("local", "ReadWriteOnce", local("elsewhere"), json!({}), (true, false)),
            ("host", "ReadWriteOnce", json!({"hostPath": {"path": "/d"}}), json!({}), (true, false)),
            ("selected", "ReadWriteOnce", disk.clone(), json!({"nodeSelector": {"a": "c"}}), (true, false)),
            ("named", "ReadWriteOnce", disk.clone(), by_name, (true, false)),
            (
                "repelled",
                "ReadWriteOnce",
                disk,
                json!({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]}),
                (true, false),
            ),
        ];
        let node = Node::decode(self.read(&paths::node("n")).0).unwrap();
        for (name, mode, mut volume, mut spec, expected) in cases {
            let (metadata, size) = (json!({"name": name}), json!({"storage": "1Gi"}));
            (volume["capacity"], volume["accessModes"]) = (size.clone(), json!([mode]));
            self.plane.create(paths::PERSISTENT_VOLUMES, json!({"metadata": metadata, "spec": volume}));
            let claim = json!({"accessModes": [mode], "resources": {"requests": size}, "volumeName": name});
            self.plane.create(
                &paths::namespaced("default", "persistentvolumeclaims"),
                json!({"metadata": metadata, "spec": claim}),
            );
            spec["volumes"] = json!([{"name": "v", "persistentVolumeClaim": {"claimName": name}}]);
            if spec["tolerations"].is_null() {
                spec["tolerations"] = json!([{"key": "k", "value": "v"}]);
            }
            let uid = self.add_pod(metadata, spec).uid;
            let read = || {
                self.plane
                    .runtime
                    .block_on(placement::on_node(&self.api, "m"))
                    .unwrap()
                    .into_iter()
                    .find(|it| it.pod == uid)
            };
            // The list comes from the server's cache.
            let placement = (0..1000).find_map(|_| read()).unwrap();
            assert_eq!((placement.has_single_writer, placement.fits([].into_iter())(&node)), expected, "{name}");
            assert_eq!(placement.volumes, [Some(name.into())]);
        }
    }

    fn lease_and_config_map(&self) {
        let spec = json!({"acquireTime": "2019-01-01T00:00:00.000000Z", "renewTime": "2020-01-01T00:00:06.123456Z"});
        self.plane.create(paths::NODE_LEASES, json!({"metadata": {"name": "n"}, "spec": spec}));
        let (raw, json) = self.read(&paths::node_lease("n"));
        same_time(
            message::<LeaseSpec>(message::<Object>(raw).unwrap().spec).unwrap().renew_time,
            &json["spec"]["renewTime"],
        );

        let map = json!({"metadata": {"name": "m"}, "data": {"k": "v"}, "binaryData": {"b": "aGk="}});
        self.plane.create(&paths::namespaced("default", "configmaps"), map);
        let (raw, json) = self.read(&paths::config_map("default", "m"));
        let map: ConfigMap = message(raw).unwrap();
        same(&map.metadata.unwrap().resource_version, &json["metadata"]["resourceVersion"]);
        same_map(&map.data, &json["data"]);
        same_map(&map.binary_data, &json!({"b": "hi"}));
    }

    fn list_watch_and_status(&self) {
        let first_page = self.plane.get("/api/v1/namespaces?limit=1");
        let path = paths::with_query(
            "/api/v1/namespaces?limit=1",
            "continue",
            first_page["metadata"]["continue"].as_str().unwrap(),
        );
        let (json, missing) =
            (self.plane.get(&path), self.plane.call("GET", &paths::node("absent"), "", &Value::Null).1);
        let version = self.plane.get(paths::NODES)["metadata"]["resourceVersion"].clone();
        let changed = self.plane.patch(&paths::node("n"), MERGE, json!({"metadata": {"labels": {"c": "d"}}}));
        self.plane.runtime.block_on(async {
            let mut list = self.api.stream(Call::get(path)).await.unwrap().list().await.unwrap();
            let (Ok(Some(ListPart::Metadata(meta))), Ok(Some(ListPart::Item(item)))) =
                (list.next().await, list.next().await)
            else {
                panic!()
            };
            let meta: ListMeta = message(meta).unwrap();
            same(&meta.resource_version, &json["metadata"]["resourceVersion"]);
            same(&meta.continue_token, &json["metadata"]["continue"]);
            same(wire::identify(item).name.unwrap().as_bytes(), &json["items"][0]["metadata"]["name"]);

            let watch = Call::get(format!("{}?watch=true&resourceVersion={}", paths::NODES, version.as_str().unwrap()));
            let event: WatchEvent =
                message(self.api.stream(watch).await.unwrap().watch_frame().await.unwrap().unwrap()).unwrap();
            let node = Node::decode(wire::payload(event.object.unwrap().raw).unwrap()).unwrap();
            same(&event.kind, &json!("MODIFIED"));
            same(node.version.to_string().as_bytes(), &changed["metadata"]["resourceVersion"]);

            let request =
                http::Request::get(paths::node("absent")).header("accept", "application/vnd.kubernetes.protobuf");
            let reply = self.plane.client.send(request.body(Vec::new().into()).unwrap()).await.unwrap();
            let status = wire::status(reply.into_body().collect_bytes().await.unwrap()).unwrap();
            assert_eq!(
                json!([status.code, status.reason, status.message]),
                json!([missing["code"], missing["reason"], missing["message"]])
            );
        });
    }
}

#[test]
fn every_decoded_field_matches_the_servers_json() {
    let plane = ControlPlane::start(&[]);
    let both = Both { api: plane.client.clone().into(), plane };
    both.node();
    both.pod();
    both.volumes();
    both.placements();
    both.profiles();
    both.services();
    both.lease_and_config_map();
    both.list_watch_and_status();
}
