BEGIN TRANSACTION;
CREATE TABLE namespaces (
        levels TEXT PRIMARY KEY,
        parent TEXT NOT NULL,
        name TEXT NOT NULL,
        properties TEXT NOT NULL,
        UNIQUE (parent, name)
    );
INSERT INTO "namespaces" VALUES('["sales"]','[]','sales','{}');
INSERT INTO "namespaces" VALUES('["finance"]','[]','finance','{}');
INSERT INTO "namespaces" VALUES('["crm"]','[]','crm','{}');
INSERT INTO "namespaces" VALUES('["keyed"]','[]','keyed','{}');
INSERT INTO "namespaces" VALUES('["scratch"]','[]','scratch','{}');
INSERT INTO "namespaces" VALUES('["unflushed"]','[]','unflushed','{}');
CREATE TABLE tables (
        namespace TEXT NOT NULL REFERENCES namespaces (levels),
        name TEXT NOT NULL,
        metadata_location TEXT NOT NULL,
        PRIMARY KEY (namespace, name)
    );
INSERT INTO "tables" VALUES('["sales"]','twin','s3://3f1ad49-sqlite/root/warehouse/sales/partial-f6a6110a001acd54/metadata/00001-fae8e96c-20a8-4bb4-afc4-657547ee309b.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','aborted','s3://3f1ad49-sqlite/root/warehouse/sales/aborted-5315f842b5d522c5/metadata/00001-ec287304-0212-4d48-a240-f5b7a046197d.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','icebin_95dad2273bbe4148aa79b4bbf6e33886','s3://3f1ad49-sqlite/root/warehouse/sales/retained-632c2da8ede4211f/metadata/00001-c390b345-e287-4df1-bd83-9e5dd491ea73.metadata.json');
INSERT INTO "tables" VALUES('["finance"]','icebin_0679956653654c9696099328d0a13b9c','s3://3f1ad49-sqlite/root/warehouse/finance/under_minimum-923b19a35a771a46/metadata/00001-560b1886-2d3e-42fd-acad-9757b1cf1e65.metadata.json');
INSERT INTO "tables" VALUES('["crm"]','icebin_0215c911b4934e7185074efd41f31b5f','s3://3f1ad49-sqlite/root/warehouse/crm/user_to_erase-f374e000dc7604c7/metadata/00001-2da7c9c7-26d5-4d67-9961-5e844bf0a1e3.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','icebin_860aef3f454f4d2296a91b0a9b0631bb','s3://3f1ad49-sqlite/root/warehouse/sales/held-b4ac02e3eba5605b/metadata/00001-c159c3af-1a7b-44f2-b273-4579e7febd50.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','icebin_9b8711d02c5c412ba8b249be9d440b53','s3://3f1ad49-sqlite/root/warehouse/sales/reused-0d5058583669dbaf/metadata/00001-f6cb71ec-1b23-44e7-8247-eb2e69140097.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','reused','s3://3f1ad49-sqlite/root/warehouse/sales/reused-d485e4c90b370a4b/metadata/00000-7cb16adb-57ec-44f2-b4a2-ad700e813b1f.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','restored','s3://3f1ad49-sqlite/root/warehouse/sales/restored-827c298b0a7f8dc9/metadata/00001-6da1a887-7567-489e-b03a-75abe1d34af5.metadata.json');
INSERT INTO "tables" VALUES('["scratch"]','icebin_180ea13b8d3346fdb99e75fbd70f4b8a','s3://3f1ad49-sqlite/root/warehouse/scratch/expired-a7a528c70af29ee8/metadata/00001-f712c685-634a-45be-b506-54bbebc66a2d.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','icebin_1bf3d707785e4ee0a06360a7c6960ed0','s3://3f1ad49-sqlite/root/warehouse/sales/restoring-b9e80ebcec78b46c/metadata/00001-30b46d25-247d-4929-aa84-5e4f8828f2e9.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','icebin_5e9925201c9b492ea7697c9586038ca5','s3://3f1ad49-sqlite/root/warehouse/sales/dropping-013c0f793e517488/metadata/00001-a52f3a1c-66cf-4e92-aa88-aaa7380b0fe1.metadata.json');
INSERT INTO "tables" VALUES('["unflushed"]','orders','s3://3f1ad49-sqlite/root/warehouse/unflushed/orders-e7aedcb681ac444d/metadata/00000-d95dfb3b-83f3-4d02-9807-ec99603ad7bf.metadata.json');
COMMIT;
PRAGMA user_version = 1;
