//! What Cluster API's kinds have in common.

/// Lets kube watch a struct that is named as its kind and has a `metadata`, and names its objects.
macro_rules! cluster_api_resource {
    ($kind:ident, $plural:literal) => {
        impl $kind {
            pub fn name(&self) -> &str {
                self.metadata.name.as_deref().unwrap_or_default()
            }

            pub fn namespace(&self) -> &str {
                self.metadata.namespace.as_deref().unwrap_or_default()
            }
        }

        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}/{}", self.namespace(), self.name())
            }
        }

        impl kube::Resource for $kind {
            type DynamicType = $crate::controller::machine::Version;
            type Scope = kube::core::DynamicResourceScope;

            fn kind(_: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                stringify!($kind).into()
            }

            fn group(_: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                $crate::controller::machine::GROUP.into()
            }

            fn version(version: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                (*version).into()
            }

            fn plural(_: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &kube::core::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

pub(super) use cluster_api_resource;
