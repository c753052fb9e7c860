//! What the sinks are tested against. The tests start these themselves, on loopback.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::setup;
use crate::shell::{Run, command, step};

const KAFKA_VERSION: &str = "3.9.1";
const COPY_DEPENDENCIES: &str =
    "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies";

/// rsyslog, and kcat to read Kafka with. Installing rsyslog would start it.
pub fn debian() -> Result<()> {
    setup::programs(&[("openssl", "openssl")])?;
    let packages = "kcat libestr0 libfastjson4 liblognorm5 librdkafka1 libsasl2-2 libyajl2 rsyslog rsyslog-openssl";
    setup::unpacked("receivers", || Ok(packages.split(' ').map(String::from).collect())).map(drop)
}

/// Also those that are too large for a whole run.
pub fn all() -> Result<()> {
    debian().and_then(|()| kafka())?;
    setup::programs(&[("chromium", "chromium")])?;
    ["opensearch=3.5", "openjdk=21"].into_iter().try_for_each(|it| setup::conda(it).map(drop))
}

/// The broker's own jars, from Maven.
pub fn kafka() -> Result<()> {
    setup::programs(&[("java", "default-jre-headless"), ("mvn", "maven")])?;
    setup::cached("kafka", download_kafka).map(drop)
}

fn download_kafka(folder: &Path, partial: &Path) -> Result<()> {
    step(&format!("Downloading Kafka {KAFKA_VERSION} into {}", folder.display()));
    fs::create_dir_all(partial)?;
    let project = format!(
        "<project><modelVersion>4.0.0</modelVersion>\
         <groupId>tests</groupId><artifactId>broker</artifactId><version>1</version>\
         <dependencies><dependency><groupId>org.apache.kafka</groupId>\
         <artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>\
         </dependency></dependencies></project>"
    );
    fs::write(partial.join("pom.xml"), project)?;
    command("mvn")
        .args(["--batch-mode", "--quiet", COPY_DEPENDENCIES, "-DoutputDirectory=."])
        .current_dir(partial)
        .run()
}
