//! What `deploy/` ships, checked with Prometheus's own programs and run as far as it can be without a cluster.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use forebay_tests::{
    Client, Group, Port, Process, Signal, binary, http_get, peer, repository, stdout_of, wait_until,
};
use serde_json::Value;

fn shipped(path: &str) -> PathBuf {
    repository().join("deploy").join(path)
}

#[test]
fn each_alert_is_raised_by_its_cause_alone() {
    let mut promtool = Command::new(peer("prometheus/usr/bin/promtool"));
    let report =
        stdout_of(promtool.args(["test", "rules"]).arg(shipped("prometheus/alerts.test.yml")));
    assert!(report.contains("SUCCESS"), "{report}");
}

#[test]
fn the_metrics_pass_the_linter_and_answer_every_query_of_the_dashboard() {
    let (mut group, ports) = (Group::stopped(3, ""), [(); 4].map(|()| Port::reserve()));
    let [members @ .., own] = ports.each_ref().map(Port::number);
    for (index, port) in members.into_iter().enumerate() {
        group[index].flags.extend(["--http-port".into(), port.to_string()]);
        group.launch(index);
    }
    let leader = group.settle(3);
    group[leader].converse(
        "RPUSH jobs a => 1
        ZADD prioritized 1 a 2 b => 2
        XGROUP CREATE events workers 0 MKSTREAM => OK
        XADD events 1 n a => ..
        LLEN events => -WRONGTYPE ..",
    );
    let (folder, page) =
        (tempfile::tempdir().unwrap(), http_get(members[leader], "/metrics").unwrap());
    assert!(page.contains(r#"forebay_sorted_set_length{db="0",sorted_set="prioritized"} 2"#));
    let file = folder.path().join("page");
    fs::write(&file, &page).unwrap();
    let mut promtool = Command::new(peer("prometheus/usr/bin/promtool"));
    stdout_of(promtool.args(["check", "metrics"]).stdin(fs::File::open(&file).unwrap()));

    // The rules and the manual name only metrics that exist. Those of a source need a follower.
    for path in [shipped("prometheus/alerts.yml"), repository().join("docs/operations.md")] {
        let text = fs::read_to_string(path).unwrap();
        for word in text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
            let is_metric = word.starts_with("forebay_") && !word.ends_with('_');
            let is_served = page.contains(&format!("# TYPE {word} "));
            assert!(!is_metric || is_served || word.starts_with("forebay_source_"), "{word}");
        }
    }

    let targets = members.map(|port| format!("127.0.0.1:{port}"));
    let job = format!(
        "{{job_name: forebay, scrape_interval: 1s, static_configs: [{{targets: {targets:?}}}]}}"
    );
    fs::write(folder.path().join("prometheus.yml"), format!("scrape_configs: [{job}]")).unwrap();
    let _prometheus = Process::spawn(
        Command::new(peer("prometheus/usr/bin/prometheus"))
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address=127.0.0.1:{own}"))
            .current_dir(&folder),
    );
    let dashboard: Value =
        serde_json::from_slice(&fs::read(shipped("grafana/dashboard.json")).unwrap()).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"]
                .as_str()
                .unwrap()
                .replace("$instance", ".*")
                .replace("$__rate_interval", "5m");
            let escaped = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
            let answer = || http_get(own, &format!("/api/v1/query?query={escaped}"));
            wait_until(&query, || answer().is_some_and(|answer| answer.contains(r#""value":"#)));
        }
    }
}

/// The StatefulSet of a manifest that the schemas of Kubernetes accept.
fn stateful_set(name: &str) -> Value {
    const AS_JSON: &str =
        "import json, sys, yaml; print(json.dumps([*yaml.safe_load_all(open(sys.argv[1]))][-1]))";
    let file = shipped("kubernetes").join(name);
    stdout_of(Command::new(peer("python/bin/kubernetes-validate")).arg("--strict").arg(&file));
    serde_json::from_str(&stdout_of(
        Command::new(peer("python/bin/python")).args(["-c", AS_JSON]).arg(file),
    ))
    .unwrap()
}

/// Each pod's names, ports and mounts become loopback ports and a folder of its own.
#[test]
fn the_containers_of_the_manifests_start_pass_their_probes_and_serve() {
    for name in ["single.yaml", "group.yaml"] {
        let (set, folder) = (stateful_set(name), tempfile::tempdir().unwrap());
        let container = &set["spec"]["template"]["spec"]["containers"][0];
        fs::write(folder.path().join("password"), "word").unwrap();
        fs::write(folder.path().join("raft-secret"), "what only the members know").unwrap();
        let count = set["spec"]["replicas"].as_u64().unwrap();
        let ports = Vec::from_iter((0..count).map(|_| [(); 3].map(|()| Port::reserve())));
        let numbers = Vec::from_iter(ports.iter().map(|ports| ports.each_ref().map(Port::number)));
        let start = |(pod, &[resp, http, raft]): (usize, &[u16; 3])| {
            let arguments = container["args"].as_array().unwrap().iter().map(|argument| {
                let mut argument =
                    argument.as_str().unwrap().replace("$(POD_NAME)", &format!("forebay-{pod}"));
                for (other, [.., raft]) in numbers.iter().enumerate() {
                    argument = argument.replace(
                        &format!("forebay-{other}.forebay-nodes:7379"),
                        &format!("127.0.0.1:{raft}"),
                    );
                }
                argument
                    .replace("0.0.0.0:7379", &format!("127.0.0.1:{raft}"))
                    .replace("0.0.0.0", "127.0.0.1")
                    .replace("=6379", &format!("={resp}"))
                    .replace("=9121", &format!("={http}"))
                    .replace("/data/", &format!("{pod}-"))
                    .replace("/etc/forebay/", "")
            });
            Process::spawn(
                Command::new(binary("forebay")).args(arguments).current_dir(&folder).env_clear(),
            )
        };
        let pods = Vec::from_iter(numbers.iter().enumerate().map(start));
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let path = container[probe]["httpGet"]["path"].as_str().unwrap();
            wait_until(probe, || {
                numbers.iter().all(|[_, http, _]| http_get(*http, path).is_some())
            });
        }
        for (pod, [resp, ..]) in numbers.iter().enumerate() {
            let mut client = Client::connect(*resp).unwrap();
            client.check("AUTH word", "OK");
            client.check("RPUSH jobs a", &(pod + 1).to_string());
        }
        for mut pod in pods {
            pod.signal(Signal::TERM);
            assert!(pod.wait().success());
        }
    }
}
