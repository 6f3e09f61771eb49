//! What the witness reads on demand.

use serde_json::{Value, json};

use crate::api::{paths, profile, services};
use crate::model::{Owner, Profile, Rollout, SERVICE_LABEL, SUSPECT_TAINT, UNREACHABLE};

use super::{Both, MERGE};

fn owned_by(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!([{"apiVersion": "apps/v1", "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true}])
}

impl Both {
    fn add_owner(&self, resource: &str, name: &str, owners: Value, mut spec: Value, tolerations: Value) -> Value {
        let pod = json!({"tolerations": tolerations, "containers": [{"name": "c", "image": "i"}]});
        spec["selector"] = json!({"matchLabels": {"app": name}});
        spec["template"] = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
        let object = json!({"metadata": {"name": name, "ownerReferences": owners}, "spec": spec});
        owned_by(&self.plane.create(&paths::apps("default", resource), object))
    }

    fn profile(&self, metadata: Value, spec: Value) -> Profile {
        let pod = self.add_pod(metadata, spec);
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        self.plane.patch(&format!("{}/status", paths::pod("default", &pod.name)), MERGE, ready);
        let owned = self.plane.runtime.block_on(self.api.object(super::Call::get(paths::pod("default", &pod.name))));
        self.plane.runtime.block_on(profile::of_pods(&self.api, vec![owned.unwrap()])).remove(0)
    }

    pub(super) fn profiles(&self) {
        for (name, strategy, rollout) in [
            ("usual", json!({}), Rollout::WithSurge),
            ("number", json!({"rollingUpdate": {"maxSurge": 1}}), Rollout::WithSurge),
            ("zero", json!({"rollingUpdate": {"maxSurge": 0}}), Rollout::WithoutSurge),
            ("percent", json!({"rollingUpdate": {"maxSurge": "0%"}}), Rollout::WithoutSurge),
            ("recreate", json!({"type": "Recreate"}), Rollout::Recreate),
        ] {
            let owners =
                self.add_owner("deployments", name, json!([]), json!({"replicas": 3, "strategy": strategy}), json!([]));
            let owners = self.add_owner("replicasets", name, owners, json!({}), json!([]));
            self.profile(json!({"name": format!("{name}-stranger"), "labels": {"app": name}}), json!({}));
            let found =
                self.profile(json!({"name": name, "labels": {"app": name}, "ownerReferences": owners}), json!({}));
            let Ok(Owner { leaves_toleration_unset: true, deployment: Some(deployment) }) = found.owner else {
                panic!("{found:?}")
            };
            assert_eq!((deployment.replicas, deployment.rollout), (3, rollout));
            // The list comes from the server's cache, which may not show the pod as Ready yet.
            assert!(deployment.ready_pods.iter().all(|(_, uid)| *uid == found.pod));
        }
        let tolerates =
            json!([{"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}]);
        for (name, tolerations, is_unset) in [("unset", json!([]), true), ("chosen", tolerates, false)] {
            let owners = self.add_owner("statefulsets", name, json!([]), json!({}), tolerations);
            let found = self.profile(json!({"name": name, "ownerReferences": owners}), json!({}));
            assert_eq!(found.owner, Ok(Owner { leaves_toleration_unset: is_unset, deployment: None }));
        }

        let volumes = json!([
            {"name": "a", "secret": {"secretName": "s"}}, {"name": "b", "configMap": {"name": "c"}}, {"name": "c", "projected": {}},
            {"name": "d", "downwardAPI": {}}, {"name": "e", "emptyDir": {"medium": "Memory"}},
            {"name": "cache", "emptyDir": {}}, {"name": "logs", "hostPath": {"path": "/l"}},
        ]);
        let annotations = json!({"nodepulse.io/replace-early": "true", "karpenter.sh/do-not-disrupt": "true"});
        let spec = json!({"volumes": volumes, "tolerations": [{"key": SUSPECT_TAINT, "operator": "Exists"}]});
        let found = self.profile(json!({"name": "odd", "annotations": annotations}), spec);
        let expected = Profile {
            pod: found.pod.clone(),
            replace_early: Some(true),
            protected_by: Some("karpenter.sh/do-not-disrupt"),
            data_volume: Some("logs".into()),
            empty_dir_on_disk: Some("cache".into()),
            tolerates_suspect_taint: true,
            owner: Ok(Owner::default()),
        };
        assert_eq!(found, expected);
    }

    pub(super) fn services(&self) {
        for (name, mut spec, labels) in [
            ("a", json!({}), json!({})),
            ("b", json!({"internalTrafficPolicy": "Local"}), json!({})),
            ("c", json!({"type": "NodePort", "externalTrafficPolicy": "Local"}), json!({})),
            ("d", json!({"clusterIP": "None"}), json!({"service.kubernetes.io/headless": ""})),
        ] {
            spec["ports"] = json!([{"port": 80}]);
            self.plane
                .create(&paths::namespaced("default", "services"), json!({"metadata": {"name": name}, "spec": spec}));
            let endpoint =
                json!({"addresses": ["10.0.0.1"], "hostname": "own", "nodeName": "m", "targetRef": {"uid": name}});
            let mut slice =
                json!({"metadata": {"name": name, "labels": labels}, "addressType": "IPv4", "endpoints": [endpoint]});
            slice["metadata"]["labels"][SERVICE_LABEL] = name.into();
            self.plane.create(&paths::endpoint_slices("default"), slice);
        }
        crate::api::tests::support::process::until("the cache has them", || {
            let all = self.plane.runtime.block_on(services::all(&self.api)).unwrap();
            let found = all.iter().filter_map(|it| Some((it.is_local, it.endpoints.first()?.has_own_name)));
            found.eq([(false, false), (true, false), (true, false), (false, true)])
        });
    }
}
