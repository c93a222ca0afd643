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
INSERT INTO "tables" VALUES('["sales"]','twin','s3://3f1ad49-postgresql/root/warehouse/sales/partial-ac7556def0c564e8/metadata/00001-d9ae91a1-cc3c-4fad-9bdd-64ce3421f013.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','aborted','s3://3f1ad49-postgresql/root/warehouse/sales/aborted-34a9367c6d325a9c/metadata/00001-3b9f265a-e622-481c-bb05-eea5b4d900c5.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','icebin_fae371767fb44381aef8ad35c123a46e','s3://3f1ad49-postgresql/root/warehouse/sales/retained-9af44f975d4317a8/metadata/00001-523a6286-b5b4-4132-a845-6ae201182fab.metadata.json');
INSERT INTO "tables" VALUES('["finance"]','icebin_1efcda190fd94149924ade83d9d5fba7','s3://3f1ad49-postgresql/root/warehouse/finance/under_minimum-6b1327c9fa42b176/metadata/00001-7e616948-bbd8-4a31-9c1d-af268a1cf4d2.metadata.json');
INSERT INTO "tables" VALUES('["crm"]','icebin_3c9bdec1d51c4ae09914c65c9b9d2236','s3://3f1ad49-postgresql/root/warehouse/crm/user_to_erase-a814c17770aa4fda/metadata/00001-42bb32d8-64bd-42a0-8301-d9f73d179acd.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','icebin_48c19173ce4e4a92ae689c1e6dd83706','s3://3f1ad49-postgresql/root/warehouse/sales/held-741ec782ba0ceff6/metadata/00001-43511a87-4cf3-4258-9d1d-97935ca177ac.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','icebin_3d48854827254226bbbec8b724c9b7be','s3://3f1ad49-postgresql/root/warehouse/sales/reused-3cfef6586873e773/metadata/00001-79960f00-84aa-4836-8330-303b8bd9b231.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','reused','s3://3f1ad49-postgresql/root/warehouse/sales/reused-8f5576b786c7d0a1/metadata/00000-c3bb3348-53b2-40d1-8f25-ec85fe4fe2f2.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','restored','s3://3f1ad49-postgresql/root/warehouse/sales/restored-0c7f1c8ee07914e7/metadata/00001-40257d40-3139-4642-b234-77907fdb3a15.metadata.json');
INSERT INTO "tables" VALUES('["scratch"]','icebin_3035b217ed9240ad8689a0edc5588ca3','s3://3f1ad49-postgresql/root/warehouse/scratch/expired-f2c6a07f7e7dc239/metadata/00001-c63f52dd-2f09-4b05-837e-1c456dfe5f3b.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','icebin_9bf353b63b814dc29893372efab221ca','s3://3f1ad49-postgresql/root/warehouse/sales/restoring-fb5a6d23ab873bd1/metadata/00001-cd69eb92-e12b-4f7e-bb6d-1d5ea000ddd0.metadata.json');
INSERT INTO "tables" VALUES('["sales"]','icebin_3325db5f62574583a9f7895c7bbfab7f','s3://3f1ad49-postgresql/root/warehouse/sales/dropping-d0197a284843bfd2/metadata/00001-b5c62f6c-25fd-4415-8c56-f72c6295a10f.metadata.json');
INSERT INTO "tables" VALUES('["unflushed"]','orders','s3://3f1ad49-postgresql/root/warehouse/unflushed/orders-12ae02d5231289dd/metadata/00000-7da00d79-eaf4-4d40-9485-0da2bbf79134.metadata.json');
COMMIT;
PRAGMA user_version = 1;
