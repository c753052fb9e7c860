//! A container's image, from containerd's own API.

use prost::Message;

use super::error::Error;
use super::grpc;
use crate::containers::formats::{ImageQuery, digest_in};

#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "1")]
    container: Option<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(string, tag = "3")]
    image: String,
}

#[derive(Message)]
struct ImageResponse {
    #[prost(message, optional, tag = "1")]
    image: Option<Stored>,
}

#[derive(Message)]
struct Stored {
    #[prost(message, optional, tag = "3")]
    target: Option<Descriptor>,
}

#[derive(Message)]
struct Descriptor {
    #[prost(string, tag = "2")]
    digest: String,
}

pub struct Image {
    pub name: String,
    /// `None` if the image has been removed, or if there never was one.
    pub digest: Option<String>,
}

pub async fn image(ImageQuery { socket, namespace, id, .. }: &ImageQuery) -> Result<Image, Error> {
    let method = "containerd.services.containers.v1.Containers/Get";
    let (headers, request) =
        ([("containerd-namespace", namespace.as_str())], Request { id: id.clone() });
    let Response { container } = grpc::call(socket, method, &headers, &request).await?;
    let name = container.ok_or(Error::Malformed)?.image;
    // Its request has the same form, with the image's name.
    let (method, request) =
        ("containerd.services.images.v1.Images/Get", Request { id: name.clone() });
    let stored: Option<ImageResponse> = grpc::call(socket, method, &headers, &request).await.ok();
    let digest = stored.and_then(|it| digest_in(&it.image?.target?.digest));
    Ok(Image { name, digest })
}
