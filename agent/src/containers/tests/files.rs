use super::*;

#[test]
fn each_runtimes_files_give_name_image_and_pod() {
    let node = Node::new();
    node.add_docker('1', "web");
    node.add_pod('2', "cart");
    let kubelets = json!({
        "io.kubernetes.container.name": "app", "io.kubernetes.pod.name": "cart",
        "io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.uid": "uid-cart",
    });
    for (digit, kind) in [('3', "container"), ('4', "sandbox")] {
        let annotations = json!({
            "io.kubernetes.cri-o.ImageName": "nginx:1", "io.kubernetes.cri-o.ContainerType": kind,
            "io.kubernetes.cri-o.Labels": kubelets.to_string(),
        });
        let file = format!("cri-o/overlay-containers/{}/userdata/config.json", id(digit));
        node.write(&file, json!({ "annotations": annotations }));
    }
    for (digit, name) in [('5', "/k8s_app_cart_shop_uid-cart_0"), ('6', "/pretender")] {
        let config = json!({"Name": name, "Config": {"Image": "nginx:1", "Labels": kubelets}});
        node.write(&format!("docker/containers/{}/config.v2.json", id(digit)), config);
    }
    let metadata = json!({"name": "before", "image-name": "nginx:1"}).to_string();
    let stored = json!([{"id": id('7'), "names": ["renamed"], "metadata": metadata}]);
    node.write("podman/vfs-containers/volatile-containers.json", stored);
    let nerdctl = json!({"annotations": {"nerdctl/name": "web"}});
    node.write(&format!("{TASKS}/default/{}/config.json", id('8')), nerdctl);

    let pod = json!({"namespace": "shop", "name": "cart", "uid": "uid-cart", "labels": null});
    let (lazy, (_eager, recorder)) = (node.start(), node.subscribe(false));
    for (digit, expected) in [
        ('1', json!(["web", "nginx:1", null, false])),
        ('2', json!(["app", "nginx:1", pod, false])),
        ('3', json!(["app", "nginx:1", pod, false])),
        ('4', json!([null, "nginx:1", pod, true])),
        ('5', json!(["app", "nginx:1", pod, false])),
        ('6', json!(["pretender", "nginx:1", null, false])),
        ('7', json!(["renamed", "nginx:1", null, false])),
        ('8', json!(["web", null, null, false])),
    ] {
        let key = Key::Id(id(digit));
        let found = look_up(&lazy, &key).unwrap();
        assert_eq!(
            json!([found.name, found.image, found.pod, found.is_sandbox]),
            expected,
            "{digit}"
        );
        assert_eq!(recorder.get(&key), Some(found));
    }
    assert_eq!(look_up(&lazy, &Key::Id(id('9'))), None);
}

#[test]
fn each_runtime_gives_its_images_digest() {
    let (node, digits) = (Node::new(), "d".repeat(64));
    let digest = format!("sha256:{digits}");
    node.write(&format!("docker/containers/{}/config.v2.json", id('1')), json!({"Image": digest}));
    let stored = json!([{"id": id('2'), "image": digits, "metadata": "{}"}]);
    node.write("podman/vfs-containers/containers.json", stored);
    let pod = |mut annotations: Value| {
        annotations["io.kubernetes.pod.name"] = "cart".into();
        annotations["io.kubernetes.pod.namespace"] = "shop".into();
        json!({ "annotations": annotations })
    };
    let file = format!("cri-o/overlay-containers/{}/userdata/config.json", id('3'));
    node.write(&file, pod(json!({"io.kubernetes.cri-o.ImageRef": format!("nginx@{digest}")})));
    let file = format!("{TASKS}/k8s.io/{}/config.json", id('4'));
    node.write(&file, pod(json!({"io.kubernetes.cri.image-name": format!("nginx:1@{digest}")})));
    let catalog = node.start();
    for digit in ['1', '2', '3', '4'] {
        let found = look_up(&catalog, &Key::Id(id(digit))).unwrap();
        assert_eq!(found.image_digest.as_ref(), Some(&digest), "{digit}");
    }
}

#[test]
fn a_name_that_is_no_id_is_known_by_its_cgroup() {
    let node = Node::new();
    let cases = [
        ("a", json!(null), "/default/a"),
        ("b", json!("/elsewhere/b/"), "/elsewhere/b"),
        ("c", json!("x-y.slice:ctr:c"), "/x.slice/x-y.slice/ctr-c.scope"),
        ("d", json!(":ctr:d"), "/system.slice/ctr-d.scope"),
    ];
    for (name, path, _) in &cases {
        node.write(
            &format!("{TASKS}/default/{name}/config.json"),
            json!({"linux": {"cgroupsPath": path}}),
        );
    }
    let (_catalog, recorder) = node.subscribe(false);
    for (name, _, cgroup) in cases {
        assert_eq!(recorder.get(&Key::Cgroup(cgroup.into())).unwrap().name.as_deref(), Some(name));
    }
}

#[test]
fn a_subscriber_follows_a_root_that_comes_goes_and_returns() {
    let node = Node::new();
    let (_catalog, recorder) = node.subscribe(false);
    for _ in 0..2 {
        for name in ["web", "www"] {
            let key = node.add_docker('1', name);
            wait_for(|| recorder.get(&key).filter(|it| it.name.as_deref() == Some(name)));
        }
        fs::remove_dir_all(node.path("docker")).unwrap();
        wait_for(|| lock(&recorder.set).is_empty().then_some(()));
    }
}

#[test]
fn a_damaged_file_removes_no_container_and_is_not_quoted() {
    let node = Node::new();
    let key = node.add_docker('1', "web");
    let (catalog, recorder) = node.subscribe(false);
    node.write(
        &format!("docker/containers/{}/config.v2.json", id('1')),
        json!({"Config": "hunter2"}),
    );
    let failure =
        wait_for(|| source(&catalog, "docker")["last_failure"].as_str().map(String::from));
    assert!(failure.contains("config.v2.json:1: ") && !failure.contains("hunter2"), "{failure}");
    let second = Arc::new(Recorder::default());
    catalog.subscribe(second.clone(), false).unwrap();
    assert!(lock(&recorder.removed).is_empty() && second.get(&key).is_some());
}

#[test]
fn a_restart_reports_what_ended_meanwhile_and_ignores_a_bad_state_file() {
    let node = Node::new();
    node.write(state_file::FILE_NAME, json!({"version": 9, "containers": []}));
    let (gone, kept) = (node.add_docker('1', "gone"), node.add_docker('2', "kept"));
    let (first, _) = node.subscribe(false);
    wait_for(|| (state_file::load(&node.path(state_file::FILE_NAME)).len() == 2).then_some(()));
    drop(first);
    fs::remove_dir_all(node.path("docker/containers").join(id('1'))).unwrap();
    let (_second, recorder) = node.subscribe(false);
    assert_eq!(*lock(&recorder.removed), [gone]);
    assert!(recorder.get(&kept).is_some());
}

#[test]
fn the_cache_is_capped() {
    let catalog = Catalog::none();
    for number in 0..20_000 {
        let key = Key::Cgroup(format!("/{number}"));
        let workload = Workload::new(key);
        catalog.shared.cache.publish(&workload.key.clone(), Some(workload.into()));
    }
    let Status { known, evictions, .. } = catalog.status();
    assert!(known <= 4096 && known as u64 + evictions == 20_000);
    assert!(catalog.knows(&Key::Cgroup("/19999".into())));
}

#[test]
fn a_named_root_replaces_only_its_runtimes_own() {
    let options = Options {
        roots: vec!["containerd=/a".parse().unwrap()],
        cri_sockets: vec!["none".into()],
        ..Options::default()
    };
    let options = options.with_defaults();
    let runtimes: Vec<_> = options.roots.iter().map(|root| root.runtime.name()).collect();
    assert_eq!(runtimes, ["containerd", "docker", "cri-o", "podman"]);
    assert!(options.cri_sockets.is_empty());
    assert!(["lxc=/a", "docker=a", "/a"].iter().all(|text| text.parse::<Root>().is_err()));
    let urls = ["https://127.0.0.1:10250", "http://node:10255", "http://127.0.0.1"];
    assert!(urls.iter().all(|text| text.parse::<KubeletUrl>().is_err()));
}
